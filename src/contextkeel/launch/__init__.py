"""Runs a ready-made agent behind the proxy."""
