"""Where a run stands: the journal's entries, applied in order."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from contextkeel.errors import StoreError
from contextkeel.formats import FORMATS, unlabelled
from contextkeel.formats.entry import ToolCall
from contextkeel.jsonio import Json, dumps, loads
from contextkeel.runs import wire
from contextkeel.runs.state import apply_changes
from contextkeel.stores.base import require_known_format

CallStatus = Literal["not started", "awaiting approval", "unknown", "done"]


@dataclass(kw_only=True, slots=True)
class RunCall:
    """One tool call of the newest reply. With the run and the step, `position` is its identity."""

    position: int
    id: str
    name: str
    arguments: Any
    status: CallStatus = "not started"
    key: str = ""
    result: str = ""
    failed: bool = False
    error: str = ""  # what interrupted it
    may_be_running: bool = False
    approval: Literal["", "approved", "denied"] = ""
    attachments: list[list[str]] = field(default_factory=list, repr=False)  # each the fields of an `EncodedFile`

    def copy(self) -> "RunCall":
        """For the user's code, which must not be able to change what is approved or run."""
        return replace(self, arguments=loads(dumps(self.arguments)))


@dataclass(kw_only=True)
class Progress:
    id: str = ""
    nonce: str = ""  # tells this run from an earlier one of the same id
    api: str | None = None
    model: str | None = None
    system: str | None = None
    given: Json = field(default_factory=dict)  # hashes of the prompts as the program gave them, before any edit
    step: int = 0
    messages: list[Json] = field(default_factory=list)
    calls: list[RunCall] = field(default_factory=list)  # until all have a result
    waiting: list[Json] = field(default_factory=list)  # messages that must follow those results
    asking: bool = False  # a request that lets the provider act has had no reply
    finished: Counter[str] = field(default_factory=Counter)
    cuts: list[Json] = field(default_factory=list)
    state: Json = field(default_factory=dict)
    answer: str | None = None
    stopped: str = ""
    turn_began: int = 0  # the step of the last answer
    added_ids: set[str] = field(default_factory=set)  # hashes of those given to `run.add`
    last_decided: RunCall | None = None

    @property
    def next_call(self) -> RunCall | None:
        return next((call for call in self.calls if call.status != "done"), None)

    @property
    def unknown_call(self) -> RunCall | None:
        return next((call for call in self.calls if call.status == "unknown"), None)

    @property
    def awaiting_approval(self) -> RunCall | None:
        return next((call for call in self.calls if call.status == "awaiting approval"), None)

    @property
    def status(self) -> str:
        if self.answer is not None:
            return "done"
        if self.awaiting_approval:
            return "awaiting approval"
        if self.asking or self.unknown_call:
            return "outcome unknown"
        return "partly done" if self.stopped else "in progress"

    def summary(self) -> str:
        calls = ", ".join(f"{name} x{count}" for name, count in self.finished.items())
        return f"{self.step} step{'s' * (self.step != 1)}, " + (f"tool calls {calls}" if calls else "no tool calls")

    def apply(self, entry: Json, *, doubted: bool = False) -> None:
        """`doubted` means that the entry's writer lost the run, and may still be at work."""
        handler = getattr(self, f"_on_{entry['kind']}", None)
        if handler is None:
            raise StoreError(f"Run {self.id!r} has an entry of a newer format. Upgrade contextkeel.")
        handler(entry)
        if doubted and entry["kind"] in ("intent", "snapshot", "gap"):
            for call in self.calls:
                call.may_be_running |= call.status == "unknown"

    def take(self, messages: Iterable[Json]) -> None:
        queue = deque(messages)
        while queue:
            self._take_one(queue.popleft())
            queue.extendleft(reversed(self._close_if_answered()))

    def extends_reply(self, message: Json) -> bool:
        untouched = not self.waiting and all(call.status == "not started" for call in self.calls)
        return (
            untouched
            and FORMATS[str(self.api)].results_may_come_late
            and unlabelled.stated_role(message) in (None, "assistant")
        )

    def _take_one(self, message: Json) -> None:
        unanswered = list(self.calls)
        for result in unlabelled.results_in(message) if self.calls else ():  # without ids, calls share a name
            if answered := next((call for call in unanswered if call.id == result.call_id), None):
                unanswered.remove(answered)
        if self.calls and len(unanswered) == len(self.calls) and not self.extends_reply(message):
            self.waiting.append(message)
            return
        self.messages.append(message)
        self.calls = unanswered
        api, calls = unlabelled.calls_in(message, self.api)
        if calls and not self.calls:
            self.api, self.step = api, self.step + 1
        for position, call in enumerate(calls, self.calls[-1].position + 1 if self.calls else 0):
            self.calls.append(RunCall(position=position, id=call.id, name=call.name, arguments=wire.arguments_of(call)))

    def _close_if_answered(self) -> list[Json]:
        """Add the result messages once every call has its result. Gives the messages that were waiting for that."""
        if self.next_call:
            return []
        if self.calls:
            results = [(ToolCall(c.id, c.name, ""), c.result, c.failed, c.attachments) for c in self.calls]
            self.messages += wire.result_messages(FORMATS[str(self.api)], results)
        released, self.calls, self.waiting = self.waiting, [], []
        return released

    def _call(self, entry: Json) -> RunCall:
        return next(call for call in self.calls if call.position == entry["position"])

    def _on_open(self, entry: Json) -> None:
        require_known_format(entry["format"], f"Run {entry['id']!r}")
        self.id, self.nonce = entry["id"], entry["nonce"]

    def _on_task(self, entry: Json) -> None:
        self.api, self.model, self.system, self.given = entry["api"], entry["model"], entry["system"], entry["given"]

    def _on_messages(self, entry: Json) -> None:
        self.take(entry["messages"])
        self.answer, self.stopped = None, ""

    def _on_reply(self, entry: Json) -> None:
        step = self.step + 1
        self.take(entry["messages"])
        self.step, self.answer, self.asking, self.stopped = step, entry["answer"], False, ""
        if self.answer is not None:
            self.turn_began = step

    def _on_added(self, entry: Json) -> None:
        self.added_ids.update(entry["ids"])

    def _on_awaiting_approval(self, entry: Json) -> None:
        call = self._call(entry)
        call.status, call.key, call.error, self.stopped = "awaiting approval", entry["key"], "", ""

    def _on_decision(self, entry: Json) -> None:
        call = self.last_decided = self._call(entry)
        call.status, call.approval = "not started", entry["approval"]

    def _on_attachments(self, entry: Json) -> None:
        self._call(entry).attachments = entry["attachments"]

    def _on_asking(self, entry: Json) -> None:
        self.asking = entry["open"]

    def _on_intent(self, entry: Json) -> None:
        call = self._call(entry)
        call.status, call.key, call.error, call.may_be_running = "unknown", entry["key"], "", False

    def _on_interrupted(self, entry: Json) -> None:
        call = self._call(entry)
        call.error, call.may_be_running = entry["error"], entry["may_be_running"]

    def _on_no_effect(self, entry: Json) -> None:
        call = self._call(entry)
        call.status, call.error, call.may_be_running = "not started", "", False

    def _on_result(self, entry: Json) -> None:
        call = self._call(entry)
        call.status, call.result, call.failed = "done", entry["text"], entry["failed"]
        self.finished[call.name + (" (denied)" if call.approval == "denied" else " (failed)" * call.failed)] += 1
        self.take(self._close_if_answered())

    def _on_state(self, entry: Json) -> None:
        apply_changes(self.state, entry["changes"])

    def _on_cut(self, entry: Json) -> None:
        self.cuts.append({**entry["data"], "step": self.step + 1})

    def _on_stopped(self, entry: Json) -> None:
        self.stopped = entry["reason"]

    def _on_gap(self, entry: Json) -> None:
        if (call := self.next_call) and not self.awaiting_approval:  # the lost record may have been its intent
            call.status, call.error = "unknown", "a damaged record"

    def _on_snapshot(self, entry: Json) -> None:
        fields = entry["progress"]
        restored = {"calls": [RunCall(**call) for call in fields["calls"]], "finished": Counter(fields["finished"])}
        vars(self).update(fields, **restored, turn_began=fields["step"], added_ids=set(), last_decided=None)
        self.take(self._close_if_answered())
