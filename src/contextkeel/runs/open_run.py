"""An open run, as the ledger and the loop see it: its journal, the user's state, and what to tell a person."""

from functools import partial
from threading import RLock, Thread, current_thread

from contextkeel.effects import Work
from contextkeel.events import Events, Target
from contextkeel.jsonio import Json, as_text, dumps, loads
from contextkeel.runs.describe import command_for
from contextkeel.runs.drivers import RunSteps
from contextkeel.runs.errors import ApprovalNeeded, RunError, RunPaused, RunStopped
from contextkeel.runs.journal import Journal
from contextkeel.runs.progress import RunCall
from contextkeel.runs.state import State, changes_between
from contextkeel.stores import DurableStore


class OpenRun:
    def __init__(self, store: DurableStore, tenant: str, id: str, events: Events, loop_thread: Thread | None) -> None:
        self.journal = Journal(store, tenant, id)
        self.progress = self.journal.progress
        self.state = State(loads(dumps(self.progress.state)), self._state_changed)
        self.is_closed, self.is_async = False, loop_thread is not None
        self._store, self._tenant, self._events = store, tenant, events
        self._loop_thread = loop_thread  # which must never wait for the store
        self._lock = RLock()

    def write(self, *entries: Json) -> None:
        """Record `entries` in one write with whatever has changed in the state."""
        with self._lock:
            self.require_writable()
            changes = []
            try:
                changes = list(changes_between(self.progress.state, self.state, []))
            finally:  # a state that is not JSON must not cost a tool's result
                if changes:
                    entries = (*entries, {"kind": "state", "changes": changes})
                if entries:
                    self.journal.write(*entries)

    def require_writable(self) -> None:
        if self.is_closed:
            raise RunError(f"Run {self.progress.id!r} is closed. Open it again to change it.")
        self.journal.require_sound()

    def record(self, *entries: Json) -> RunSteps[None]:
        yield Work(partial(self.write, *entries))

    def close(self) -> None:
        with self._lock:
            try:
                if not self.journal.failure:
                    self.write()
            finally:
                self.is_closed = True
                self.journal.close()

    def emit(self, kind: str, **data: object) -> None:
        target = Target(tenant=self._tenant, model=self.progress.model or "")
        self._events.emit(kind, target, run=self.progress.id, step=self.progress.step, **data)

    def paused(self, call: RunCall | None, why: str) -> RunPaused:
        self.emit("run_paused", tool=call.name if call else None)
        if call:
            what = (
                f"{call.name}({as_text(call.arguments)[:300]}) at step {self.progress.step}, position {call.position}"
            )
            ways = f"If it did, run `{self._command()} --result TEXT`, or call run.resolve(result). If it did not"
        else:
            what, ways = "a tool that the provider runs", "To send the request again"
        message = (
            f"Run {self.progress.id!r} is paused: nobody knows whether {what} took effect. {why} "
            f"Saved so far: {self.progress.summary()}. "
            f"{ways}, run `{self._command()} --retry`, or call run.resolve(retry=True). Then resume the run."
        )
        return RunPaused(message, self.progress.id, call.copy() if call else None)

    def awaits_approval(self, call: RunCall) -> ApprovalNeeded:
        self.emit("run_awaits_approval", tool=call.name)
        message = (
            f"Run {self.progress.id!r} is paused: {call.name}({as_text(call.arguments)}) needs approval. "
            f"Run `{self._command()} --call {call.key}` with --approve or --deny REASON, "
            "or call run.approve() or run.deny(reason). Then resume the run."
        )
        return ApprovalNeeded(message, self.progress.id, call.copy())

    def stopped(self, why: str) -> RunStopped:
        self.emit("run_stopped")
        id = self.progress.id
        message = (
            f"Run {id!r} is saved as partly done: {why} Finished so far: {self.progress.summary()}. "
            f"To resume, open keel.run({id!r}) and call complete again; nothing finished is repeated. "
            f"To read the results so far, run `{self._command('show')}`."
        )
        return RunStopped(message, id)

    def _command(self, name: str = "resolve") -> str:
        return command_for(name, self._store, self._tenant, self.progress.id)

    def _state_changed(self) -> None:
        if self.is_closed or current_thread() is not self._loop_thread:
            self.write()
