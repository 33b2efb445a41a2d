"""Where every request of a conversation was logged, the longest stands for them all, and each turn counts once."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from hashlib import sha256
from typing import NamedTuple

from contextkeel.formats.unlabelled import why_unreadable
from contextkeel.jsonio import Json, dumps
from contextkeel.report.log import Caveats, Log, LoggedTurn

_INTERLEAVED = 64  # conversations that a log of requests may have going on at once
_INFERRED = "Turns that were not logged themselves, but are estimated from the history in a later request"


class _Waiting(NamedTuple):
    log: Log
    messages: list[Json]


def merged(logs: Iterable[Log], caveats: Caveats) -> Iterator[Log]:
    requests, calls = list[_Waiting](), dict[bytes, list[_Waiting]]()
    logged = set[bytes]()  # the last message of each call, and its reply
    for log in logs:
        if log.has_only_logged_turns:
            yield log
        elif log.reply is None:
            _merge(log, requests)
            if len(requests) > _INTERLEAVED:
                yield requests.pop(0).log
        else:
            messages = log.messages
            logged.update(_mark(log, message) for message in (messages[-1], *log.reply))
            opening = next((each for each in messages if _role(log, each) != "system"), messages[-1])
            _merge(log, calls.setdefault(_mark(log, opening), []))
    yield from (log for log, _ in requests)
    openings = set[bytes]()
    for log, messages in (each for alike in calls.values() for each in alike):
        yield _whole(log, messages, logged, openings, caveats)


def _merge(log: Log, waiting: list[_Waiting]) -> None:
    messages = log.messages
    for place in range(max(0, len(waiting) - _INTERLEAVED), len(waiting)):
        other, its_messages = waiting[place]
        if _may_merge(log, other, len(messages) == len(its_messages)) and _start_alike(log, messages, its_messages):
            del waiting[place]
            turns = {turn.sent: turn for turn in (*other.logged, *log.logged)}
            log, messages = max((log, messages), (other, its_messages), key=lambda each: len(each[1]))
            log = replace(log, earlier_requests=other.earlier_requests + 1, logged=tuple(turns.values()))
            break
    waiting.append(_Waiting(log, messages))


def _may_merge(log: Log, other: Log, is_as_long: bool) -> bool:
    with log.named_in_errors():
        if log.format.system_text(log.request) != other.format.system_text(other.request):
            return False
    if log.reply is not None:  # each call was paid for, so two that are alike are two turns
        return all(turn.sent != log.logged[0].sent for turn in other.logged)
    # Twice the same is a retry in a log of requests, and elsewhere two conversations.
    return log.model == other.model and (not is_as_long or other.earlier_requests > 0)


def _start_alike(log: Log, one: list[Json], other: list[Json]) -> bool:
    """The shorter is the start of the longer. Backwards, since conversations differ least at their start."""
    return all(
        one[index] == other[index] or log.format.unmarked(one[index]) == log.format.unmarked(other[index])
        for index in reversed(range(min(len(one), len(other))))
    )


def _whole(log: Log, messages: list[Json], logged: set[bytes], openings: set[bytes], caveats: Caveats) -> Log:
    """With its last reply. Earlier replies are turns too, unless this is a branch or a trimmed form of another."""
    roles, own = [_role(log, message) for message in messages], {turn.sent for turn in log.logged}
    replies = [n for n in range(1, len(roles)) if roles[n] == "assistant" and roles[n - 1] in ("user", "tool")]
    unlogged, is_repeat = [index for index in replies if index not in own], False
    if unlogged:
        opening = b"".join(_mark(log, message) for message in messages[: unlogged[0] + 1])
        is_repeat = opening in openings or any(
            _mark(log, messages[at]) in logged for n in unlogged for at in (n - 1, n)
        )
        openings.add(opening)
    if inferred := [] if is_repeat else list(map(LoggedTurn, unlogged)):
        caveats.add(_INFERRED, log.name, len(inferred))
    request = log.format.with_history(log.request, [*messages, *(log.reply or ())])
    return replace(log, request=request, reply=None, logged=(*log.logged, *inferred), has_only_logged_turns=True)


def _role(log: Log, message: Json) -> str:
    return "" if why_unreadable(message, log.format) else log.format.read(message).role


def _mark(log: Log, message: Json) -> bytes:
    """The same for a reply as it was logged and as it was sent back."""
    if why_unreadable(message, log.format):
        return b""
    entry = log.format.read(message)
    said = entry.role, entry.text, [call[:2] for call in entry.calls], entry.results, entry.text or entry.unquoted
    return sha256(dumps(said)).digest()
