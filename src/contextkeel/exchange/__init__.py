"""The path of one request. `flow.py` reads from top to bottom."""
