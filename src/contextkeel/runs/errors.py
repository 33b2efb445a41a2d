"""How a run can end short of its answer."""

from contextkeel.errors import KeelError
from contextkeel.runs.progress import RunCall


class ToolError(Exception):
    """Raise this in a tool that failed and had no effect. The model reads the message."""


class RunError(KeelError):
    """The run cannot do what was asked, and is unchanged."""


class BrokenReply(RunError):
    """A reply was cut off or half written, and was not added."""


class RunPaused(KeelError):
    """The run is saved, and can go on once the cause is dealt with. `call` is the one that it waits on, if any."""

    needs_approval = False

    def __init__(self, message: str, run_id: str = "", call: RunCall | None = None) -> None:
        super().__init__(message)
        self.run_id, self.call = run_id, call


class ApprovalNeeded(RunPaused):
    """`call` has not run, and waits for `run.approve` or `run.deny`."""

    needs_approval = True


class RunStopped(RunPaused):
    """The provider failed for good, or the step limit was reached. There is nothing to resolve."""
