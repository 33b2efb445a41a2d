"""Faults in a reply that the provider took for a success."""

from contextkeel.compaction.markers import holds_marker
from contextkeel.formats.reply import ModelReply, Stop
from contextkeel.jsonio import stops_halfway
from contextkeel.recovery.failed_attempt import FailedAttempt, Flaw, flawed

MARKER_CORRECTION = (
    "Your last tool call was not run: its arguments held a note of the form '<N chars left out>', which only marks "
    "where earlier text was shortened. Make the call again with the real, complete content."
)


def flaw_in(reply: ModelReply, *, view_has_markers: bool, needs_answer: bool) -> FailedAttempt | None:
    if reply.is_unfinished:
        return flawed(None, "the reply ended before the model had finished")
    if reply.has_broken_call:
        return flawed(Flaw.HALF_A_CALL, "the model's tool call was malformed")
    if needs_answer and reply.stop is Stop.FINISHED and reply.is_empty:
        return flawed(Flaw.EMPTY, "the model answered the user's message with no text and no tool call")
    for call in () if reply.was_interrupted else reply.calls:
        if call.is_function and stops_halfway(call.arguments):
            return flawed(Flaw.HALF_A_CALL, "the model's tool call stopped in the middle of its arguments")
        if view_has_markers and holds_marker(call.arguments.replace("\\u003c", "<")):
            return flawed(Flaw.COPIED_MARKER, "the model's tool call holds an omission mark in place of real content")
    return None


def has_unfinished_call(reply: ModelReply) -> bool:
    """In a reply that the output cap or a filter cut off, even arguments that parse may be only a beginning."""
    return reply.was_interrupted and bool(reply.calls) and not reply.is_resumable
