"""A run as one JSON document, which a person can read, edit and import."""

import uuid
from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Any

import msgspec

from contextkeel.formats import FORMATS, unlabelled
from contextkeel.jsonio import Json
from contextkeel.runs.changes import checked_messages
from contextkeel.runs.errors import RunError
from contextkeel.runs.journal import Journal, Reading
from contextkeel.runs.progress import CallStatus, Progress, RunCall
from contextkeel.stores import DurableStore
from contextkeel.stores.base import FORMAT, digest, require_known_format


class _LedgerLine(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """A call's arguments are in its message alone, so that there is one place to edit them."""

    id: str
    name: str
    status: CallStatus
    key: str = ""
    result: str = ""
    failed: bool = False
    error: str = ""
    attachments: list[tuple[str, str, str]] = []


class Snapshot(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    format: int
    id: Annotated[str, msgspec.Meta(min_length=1)]
    revision: str = ""
    api: Annotated[str, msgspec.Meta(pattern=rf"^({'|'.join(FORMATS)})\Z")] | None = None
    model: str | None = None
    step: Annotated[int, msgspec.Meta(ge=0)] = 0
    answer: str | None = None
    stopped: str = ""
    asking: bool = False
    calls: list[_LedgerLine] = []
    finished: dict[str, int] = {}
    state: dict[str, Any] = {}
    system: str | None = None
    messages: list[Any]
    cuts: list[dict[str, Any]] = []
    given: dict[str, str] = {}
    added_ids: list[str] = []


_COPIED = ("api", "model", "step", "answer", "stopped", "asking", "finished", "state", "system", "cuts", "given")


def records_of(store: DurableStore, tenant: str, id: str) -> list[bytes]:
    if not (records := store.read(tenant, digest(id))):
        place = getattr(store, "path", "this store")  # a URL may hold a password
        raise RunError(
            f"There is no run {id!r} in {place}"
            + (f" for the tenant {tenant!r}." if tenant else ". If it is a tenant's, give --tenant.")
        )
    return records


def read_run(store: DurableStore, tenant: str, id: str) -> Reading:
    return Reading(records_of(store, tenant, id))


def export(reading: Reading) -> Json:
    progress = reading.progress
    return {
        "format": FORMAT,
        "id": progress.id,
        "revision": _revision(reading),
        "calls": [_fields_of(call, _LedgerLine.__struct_fields__) for call in progress.calls],
        **{name: getattr(progress, name) for name in _COPIED},
        "messages": [*progress.messages, *progress.waiting],
    } | ({"added_ids": sorted(progress.added_ids)} if progress.added_ids else {})


def _fields_of(call: RunCall, names: Iterable[str]) -> Json:
    """An approval stays behind: the arguments may be edited, and a snapshot may be imported twice."""
    fields = {name: getattr(call, name) for name in names if name not in ("approval", "attachments")}
    if (call.approval, call.status) == ("approved", "not started"):
        fields["status"] = "awaiting approval"
    return fields | ({"attachments": call.attachments} if call.attachments else {})


def parse(document: object) -> Snapshot:
    if isinstance(document, dict) and isinstance(document.get("format"), int):
        require_known_format(document["format"], "The snapshot")
    try:
        return msgspec.convert(document, Snapshot)
    except msgspec.ValidationError as error:
        raise RunError(f"This is not a run's snapshot: {error}") from None


def restore(store: DurableStore, tenant: str, id: str, snapshot: Snapshot, *, force: bool = False) -> Progress:
    """Make `snapshot` the run's progress. Its earlier records stay in the journal."""
    edited = _progress_of(snapshot)
    journal = Journal(store, tenant, id)
    try:
        current, is_latest = journal.progress, snapshot.revision == _revision(journal)
        if not (is_latest or force or journal.revision == 1):
            raise RunError(
                f"Run {id!r} has changed since this snapshot, and now has {current.summary()}. Going back could "
                "repeat a tool call. Export it again, import under another id, or use --force."
            )
        for call in edited.calls:  # elsewhere, the run may still have its owner
            call.may_be_running = not is_latest or any(each.may_be_running for each in current.calls)
            # A decision that names the old key meant the old arguments. Only a check still needs that key.
            is_edited = any(each.key == call.key and each.arguments != call.arguments for each in current.calls)
            if call.status == "awaiting approval" or (call.status == "not started" and is_edited):
                call.key = str(uuid.uuid4())
        edited.nonce = uuid.uuid4().hex  # a step may come again, but its calls' keys must not
        fields = {name: getattr(edited, name) for name in (*_COPIED, "nonce", "messages", "waiting")}
        calls = [_fields_of(call, RunCall.__dataclass_fields__) for call in edited.calls]
        added = [{"kind": "added", "ids": snapshot.added_ids}] if snapshot.added_ids else []
        journal.write({"kind": "snapshot", "progress": {**fields, "calls": calls}}, *added)
        return journal.progress
    finally:
        journal.close()


def _revision(reading: Reading) -> str:
    return f"{reading.progress.nonce}-{reading.revision}"


def _progress_of(snapshot: Snapshot) -> Progress:
    progress = Progress()
    progress.take(checked_messages(snapshot.messages))
    api = progress.api or snapshot.api
    vars(progress).update({name: getattr(snapshot, name) for name in _COPIED}, api=api)
    lines = list(snapshot.calls)
    progress.calls = [_with_outcome(call, lines) for call in progress.calls]
    if progress.calls or not progress.messages or not _is_from_the_model(progress.messages[-1]):
        progress.answer = None
    return progress


def _is_from_the_model(message: Json) -> bool:
    return unlabelled.stated_role(message) is not None and unlabelled.read(message).role == "assistant"


def _with_outcome(call: RunCall, lines: list[_LedgerLine]) -> RunCall:
    for index, line in enumerate(lines):
        if (line.id, line.name) == (call.id, call.name):
            return replace(call, **msgspec.structs.asdict(lines.pop(index)))
    raise RunError(
        f"The call {call.id!r} to {call.name!r} has no result, and no line under 'calls', so it would run again. "
        "Restore its result, or remove the call too."
    )
