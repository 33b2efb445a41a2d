"""What is wrong with a history, in words."""

from collections.abc import Iterator
from typing import NamedTuple

from contextkeel.compaction.conversation import Conversation
from contextkeel.compaction.repair import answered_late
from contextkeel.compaction.spans import Span
from contextkeel.formats.entry import Entry, ToolCall
from contextkeel.jsonio import loads
from contextkeel.report.log import Log, is_empty


class HistoryFault(NamedTuple):
    message: int  # its index in the history
    kind: str
    text: str


def faults_of_order(conversation: Conversation, spans: list[Span]) -> list[HistoryFault]:
    format, faults = conversation.format, []
    if format.history_is_on_server(conversation.request):
        return [HistoryFault(0, "partial", "Part of the history is on the provider's server, and is not counted.")]
    if not any(stat.from_user for stat in conversation.stats):
        faults.append(HistoryFault(0, "no_user", "No message is from the user."))
    if not (format.results_may_come_late and answered_late(conversation, spans)):
        # A log may simply end before its last calls were run.
        is_open = bool(spans and spans[-1].unanswered and not spans[-1].answers and not spans[-1].strays)
        faults += [fault for span in spans[: -1 if is_open else None] for fault in _in_span(conversation, span)]
    return faults


def unknown_roles(log: Log) -> list[HistoryFault]:
    """Fitting passes such messages on as the assistant's, which a log from a framework rarely means."""
    advice = "is not known, so its messages count as the assistant's. Use system, user, assistant or tool."
    return [HistoryFault(at, "unknown_role", f"The role {role!r} {advice}") for role, at in log.unknown_roles.items()][
        :5
    ]


def _in_span(conversation: Conversation, span: Span) -> Iterator[HistoryFault]:
    for _, (index, position) in span.unanswered:
        call = conversation.entry(index).calls[position]
        yield HistoryFault(index, "unanswered_call", f"{_named(call)} is not followed by its result.")
    for index, position in span.strays:
        call_id = conversation.stats[index].result_ids[position]
        yield HistoryFault(index, "stray_result", f"The result for {call_id[:60]!r} follows no call with that id.")
    if span.malformed:
        yield HistoryFault(
            span.start, "out_of_order", "Text stands before a result, or reasoning lacks its following item."
        )


def faults_in_message(entry: Entry, index: int) -> Iterator[HistoryFault]:
    seen = set()
    if entry.role != "system" and is_empty(entry):
        yield HistoryFault(index, "empty", f"This {entry.role} message is empty.")
    for call in entry.calls:
        if call.id in seen and call.id != call.name:  # a name stands in for a missing id
            yield HistoryFault(index, "repeated_id", f"{_named(call)} has the id of another call in the same message.")
        if _is_broken_json(call.arguments):
            yield HistoryFault(index, "bad_arguments", f"{_named(call)} has arguments that are not valid JSON.")
        seen.add(call.id)


def _is_broken_json(arguments: str) -> bool:
    """Some tools take free text, so only what sets out as an object must be one."""
    try:
        if arguments.startswith("{"):
            loads(arguments)
    except (ValueError, RecursionError):
        return True
    return False


def _named(call: ToolCall) -> str:
    return f"The call {call.id[:60]!r} to {call.name[:60]!r}"
