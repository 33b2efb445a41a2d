"""Keeps a long-running LLM agent on course through context overflow, provider failures and crashes."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from contextkeel.compaction.fitted import Fitted, Report
    from contextkeel.compaction.recall import recall
    from contextkeel.compaction.strategies import Plan, Score, Step, Strategy
    from contextkeel.errors import CannotFit, InvalidRequest, KeelError, SettingsError, StoreError
    from contextkeel.events import Event
    from contextkeel.keel import Keel
    from contextkeel.recovery import Failure, classify
    from contextkeel.runs import (
        ApprovalNeeded,
        Attachment,
        Run,
        RunBusy,
        RunPaused,
        RunStopped,
        ToolError,
        idempotency_key,
        tool,
    )
    from contextkeel.settings import Fallback, Notes, Pin, Retry, Shorten

# Loaded on first use, so that the command line starts quickly.
_MODULES = {
    "compaction.fitted": ("Fitted", "Report"),
    "compaction.recall": ("recall",),
    "compaction.strategies": ("Plan", "Score", "Step", "Strategy"),
    "errors": ("CannotFit", "InvalidRequest", "KeelError", "SettingsError", "StoreError"),
    "events": ("Event",),
    "keel": ("Keel",),
    "recovery": ("Failure", "classify"),
    "runs": (
        "ApprovalNeeded",
        "Attachment",
        "Run",
        "RunBusy",
        "RunPaused",
        "RunStopped",
        "ToolError",
        "idempotency_key",
        "tool",
    ),
    "settings": ("Fallback", "Notes", "Pin", "Retry", "Shorten"),
}

__all__ = [
    "ApprovalNeeded",
    "Attachment",
    "CannotFit",
    "Event",
    "Failure",
    "Fallback",
    "Fitted",
    "InvalidRequest",
    "Keel",
    "KeelError",
    "Notes",
    "Pin",
    "Plan",
    "Report",
    "Retry",
    "Run",
    "RunBusy",
    "RunPaused",
    "RunStopped",
    "Score",
    "SettingsError",
    "Shorten",
    "Step",
    "StoreError",
    "Strategy",
    "ToolError",
    "classify",
    "idempotency_key",
    "recall",
    "tool",
]


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                globals()[name] = getattr(import_module(f"contextkeel.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'contextkeel' has no attribute {name!r}")
