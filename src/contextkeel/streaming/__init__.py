"""Relay a stream to the client, and join a second one to it where the first broke."""
