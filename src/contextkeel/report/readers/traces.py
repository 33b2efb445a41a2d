"""Our own traces: each conversation's last history, with the usage and the time of every turn that was answered."""

from collections.abc import Iterator

from contextkeel.report.log import Caveats, Log, LoggedTurn, LoggedUsage
from contextkeel.report.readers.calls import FAILED, WITHOUT_MESSAGES
from contextkeel.report.traced.sections import request_of
from contextkeel.report.traced.summary import usage_of
from contextkeel.traces import TracedTurn, read_trace

_OF_VIEWS = "Turns that were cut, so that their usage figures are those of the view"
_OTHER_CALLS = "Calls for notes, recalls and broken replies, which only `contextkeel trace` counts"


def read(folder: str, caveats: Caveats) -> Iterator[Log]:
    for conversation in read_trace(folder):
        name, turns, is_cut = f"{folder}, conversation {conversation.number}", list[TracedTurn](), False
        for turn in conversation.turns:
            is_cut |= any(event.kind == "cut" for event in turn.events)
            if not (turn.messages and turn.was_answered):
                caveats.add(FAILED if turn.messages else WITHOUT_MESSAGES, name)
                continue
            turns.append(turn)
            if is_cut and _usage(turn):
                caveats.add(_OF_VIEWS, name)
            if others := len(usage_of(turn)[1:]):
                caveats.add(_OTHER_CALLS, name, others)
        if turns:
            yield _log(name, turns)


def _log(name: str, turns: list[TracedTurn]) -> Log:
    format, request = request_of(turns[-1], turns[-1].body)
    is_system = [format.read(message).role == "system" for message in format.history(request)]

    def past_system(index: int) -> int:
        return next((later for later in range(index, len(is_system)) if not is_system[later]), len(is_system))

    logged = [LoggedTurn(past_system(past_system(0) + (t.messages or 0)), _usage(t), t.time, t.model) for t in turns]
    return Log(name=name, request=request, format=format, logged=tuple(logged), has_only_logged_turns=True)


def _usage(turn: TracedTurn) -> LoggedUsage | None:
    replies = [event.data for event in usage_of(turn) if event.data["purpose"] == "reply"]
    if not replies or replies[-1]["estimated"]:
        return None
    return LoggedUsage(*(replies[-1][name] for name in ("input_tokens", "output_tokens", "cached_tokens")))
