"""Runs that outlive their process: a journal, a ledger of tool calls, and a small agent loop."""

from contextkeel.runs.errors import BrokenReply, RunError, RunPaused, RunStopped, ToolError
from contextkeel.runs.ledger import idempotency_key
from contextkeel.runs.progress import RunCall
from contextkeel.runs.run import Run
from contextkeel.runs.tools import tool
from contextkeel.stores import RunBusy, RunTakenOver

__all__ = [
    "BrokenReply",
    "Run",
    "RunBusy",
    "RunCall",
    "RunError",
    "RunPaused",
    "RunStopped",
    "RunTakenOver",
    "ToolError",
    "idempotency_key",
    "tool",
]
