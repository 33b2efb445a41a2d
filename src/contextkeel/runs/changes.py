"""What a program or a person may add to a run, checked before it is written."""

from collections.abc import Iterator, Sequence

from contextkeel.errors import InvalidRequest
from contextkeel.formats import unlabelled
from contextkeel.jsonio import Json, dumps, loads, stops_halfway
from contextkeel.runs import wire
from contextkeel.runs.errors import BrokenReply, RunError
from contextkeel.runs.ledger import result_entry
from contextkeel.runs.progress import Progress
from contextkeel.runs.wire import Unusable


def adding(progress: Progress, values: Sequence[object]) -> list[Json]:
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
        return [
            {"kind": "no_effect", "position": call.position} if retry else result_entry(call, result, failed=failed)
        ]
    if not progress.asking:
        raise RunError(f"Run {progress.id!r} has no call of unknown outcome.")
    if not retry:
        raise RunError(
            "A tool that the provider runs takes no result. Add an instruction that says what happened, and retry."
        )
    return [{"kind": "asking", "open": False}]
