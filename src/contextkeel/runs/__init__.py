"""Runs that outlive their process: a journal, a ledger of tool calls, and a small agent loop."""

from contextkeel.formats.files import Attachment
from contextkeel.runs.errors import ApprovalNeeded, BrokenReply, RunError, RunPaused, RunStopped, ToolError
from contextkeel.runs.events import (
    CallFinished,
    CallStarted,
    Finished,
    Paused,
    ReplySaved,
    ReplyStarted,
    RunEvent,
    TextDelta,
)
from contextkeel.runs.ledger import idempotency_key
from contextkeel.runs.progress import RunCall
from contextkeel.runs.run import Run
from contextkeel.runs.tools import tool
from contextkeel.stores import RunBusy, RunTakenOver

__all__ = [
    "ApprovalNeeded",
    "Attachment",
    "BrokenReply",
    "CallFinished",
    "CallStarted",
    "Finished",
    "Paused",
    "ReplySaved",
    "ReplyStarted",
    "Run",
    "RunBusy",
    "RunCall",
    "RunError",
    "RunEvent",
    "RunPaused",
    "RunStopped",
    "RunTakenOver",
    "TextDelta",
    "ToolError",
    "idempotency_key",
    "tool",
]
