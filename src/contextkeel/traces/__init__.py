"""Keeps each request that came in and each that went out, byte for byte, and reads them back.

`recorder.py` watches an exchange, and hands what it saw to the thread in `writer.py`. There `appender.py` masks keys,
splits each body into pieces, and adds the new ones to a tenant's file. `stored.py` is the format of that file.
"""

from contextkeel.traces.reading import TracedCall, TracedConversation, TracedTurn, read_trace

__all__ = ["TracedCall", "TracedConversation", "TracedTurn", "read_trace"]
