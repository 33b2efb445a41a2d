"""What a program or a person may add to a run, checked before it is written."""

from collections.abc import Iterator, Sequence

from contextkeel.errors import InvalidRequest
from contextkeel.formats import unlabelled
from contextkeel.jsonio import Json, dumps, loads, stops_halfway
from contextkeel.runs import wire
from contextkeel.runs.errors import BrokenReply, RunError
from contextkeel.runs.progress import Progress, RunCall
from contextkeel.runs.results import result_entries
from contextkeel.runs.wire import Unusable
from contextkeel.stores.base import digest


def adding(progress: Progress, values: Sequence[object], id: str | None = None) -> list[Json]:
    if id is None:
        return _adding(progress, values)
    if not isinstance(id, str) or not id:
        raise InvalidRequest(f"A message's id must be a string that is not empty, not {id!r}.")
    if digest(id) in progress.added_ids:
        return []
    return [*_adding(progress, values), {"kind": "added", "ids": [digest(id)]}]


def _adding(progress: Progress, values: Sequence[object]) -> list[Json]:
    try:
        plain = loads(dumps(values))
    except (TypeError, RecursionError) as error:
        raise InvalidRequest(f"A message must be JSON: {error}") from None
    reply = wire.as_reply(plain[0]) if len(plain) == 1 and isinstance(plain[0], dict) else None
    messages = list(checked_messages(plain))
    if progress.calls and messages and unlabelled.calls_in(messages[0])[1] and not progress.extends_reply(messages[0]):
        raise RunError(f"Run {progress.id!r} has calls without results. Use run.call_tools before the next reply.")
    if reply and not progress.calls:
        return [{"kind": "reply", "messages": messages, "answer": None if reply.flaw else reply.answer}]
    return [{"kind": "messages", "messages": messages}] if messages else []


def checked_messages(value: object) -> Iterator[Json]:
    if isinstance(value, list):
        for item in value:
            yield from checked_messages(item)
    elif isinstance(value, str) and value.strip():
        yield unlabelled.user_message(value)
    elif isinstance(value, dict) and (reply := wire.as_reply(value)):
        if reply.flaw in (Unusable.CUT_OFF, Unusable.HALF_WRITTEN) or (
            reply.flaw is Unusable.REFUSED and reply.answer is None
        ):
            raise BrokenReply(f"The reply {reply.flaw}, so it was not added.")
        yield from reply.messages
    elif isinstance(value, dict) and unlabelled.label_of(value) is not None:
        if any(stops_halfway(call.arguments) for call in unlabelled.calls_in(value)[1]):
            raise BrokenReply("The message has a call whose arguments are half written, so it was not added.")
        yield value
    else:
        raise InvalidRequest(f"A message is text, or an object with a role or a type, not {str(value)[:60]!r}.")


def resolving(progress: Progress, result: object, failed: bool, retry: bool) -> list[Json]:
    call = progress.unknown_call
    if retry == (result is not None) or (retry and failed):
        raise RunError("To resolve a call, give either its result or retry.")
    if call:
        no_effect = {"kind": "no_effect", "position": call.position}
        return [no_effect] if retry else result_entries(call, result, failed=failed)
    if progress.awaiting_approval:
        raise RunError(f"Run {progress.id!r} has no call of unknown outcome, but one to approve or deny.")
    if not progress.asking:
        raise RunError(f"Run {progress.id!r} has no call of unknown outcome.")
    if not retry:
        raise RunError(
            "A tool that the provider runs takes no result. Add an instruction that says what happened, and retry."
        )
    return [{"kind": "asking", "open": False}]


def approving(progress: Progress, meant: RunCall | str | None) -> list[Json]:
    return [{"kind": "decision", "position": _to_decide(progress, meant).position, "approval": "approved"}]


def denying(progress: Progress, reason: str, meant: RunCall | str | None) -> list[Json]:
    if not isinstance(reason, str):
        raise RunError(f"The reason for a denial must be text, not a {type(reason).__name__}.")
    call = _to_decide(progress, meant)
    text = "A person denied this call, so it was not run." + (f" Their reason: {reason}" if reason.strip() else "")
    denial = {"kind": "decision", "position": call.position, "approval": "denied"}
    return [denial, *result_entries(call, text, failed=True)]


def _to_decide(progress: Progress, meant: RunCall | str | None) -> RunCall:
    """Only one call waits at a time. `meant` guards against a decision that comes after the run has moved on."""
    key, call, last = (
        meant.key if isinstance(meant, RunCall) else meant,
        progress.awaiting_approval,
        progress.last_decided,
    )
    if call and key in (None, call.key):
        return call
    if last and key in (None, last.key):
        raise RunError(f"The call to {last.name} in run {progress.id!r} was already {last.approval}.")
    which = "no call awaits approval" if key is None else f"the call {key!r} does not await approval"
    raise RunError(f"In run {progress.id!r}, {which}. Someone may have decided it already.")
