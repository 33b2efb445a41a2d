"""What `run.stream` yields."""

from dataclasses import dataclass
from typing import Any, ClassVar

from contextkeel.runs.progress import RunCall


@dataclass(frozen=True, slots=True)
class RunEvent:
    kind: ClassVar[str]
    step: int  # the number of the model's reply that it belongs to


@dataclass(frozen=True, slots=True)
class ReplyStarted(RunEvent):
    """The model is asked for this step. Discard any text that you already have for it."""

    kind = "reply_started"


@dataclass(frozen=True, slots=True)
class TextDelta(RunEvent):
    """A piece of a reply that is not yet recorded."""

    kind = "text"
    text: str


@dataclass(frozen=True, slots=True)
class ReplySaved(RunEvent):
    """The reply is recorded, so its text stands."""

    kind = "reply_saved"
    text: str


@dataclass(frozen=True, slots=True)
class CallStarted(RunEvent):
    kind = "call_started"
    call: RunCall


@dataclass(frozen=True, slots=True)
class CallFinished(RunEvent):
    """Its result is recorded, and is `call.result`."""

    kind = "call_finished"
    call: RunCall


@dataclass(frozen=True, slots=True)
class Paused(RunEvent):
    """The last event, where `complete` would raise `RunPaused` for an approval or an unknown outcome."""

    kind = "paused"
    call: RunCall | None
    needs_approval: bool
    message: str  # for whoever operates the program


@dataclass(frozen=True, slots=True)
class Finished(RunEvent):
    """The last event, with what `complete` would return."""

    kind = "finished"
    answer: Any
