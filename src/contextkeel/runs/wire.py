"""Replies and messages of any wire format, as a run needs them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from contextkeel.errors import SettingsError
from contextkeel.formats import FORMATS, Format
from contextkeel.formats.entry import ToolCall
from contextkeel.formats.files import EncodedFile
from contextkeel.formats.reply import ModelReply, Stop
from contextkeel.jsonio import Json, loads, stops_halfway


class Unusable(StrEnum):
    """Why a reply may neither run a tool nor pass as the answer."""

    CUT_OFF = "was cut off by the output cap or the window"
    HALF_WRITTEN = "was incomplete"
    REFUSED = "was a refusal, or was filtered"
    EMPTY = "was empty"
    UNANSWERABLE = "asked for something other than a function call"
    MISFIT = "did not fit response_format"


_BY_STOP = {Stop.CUT_OFF: Unusable.CUT_OFF, Stop.FILTERED: Unusable.REFUSED}
_BY_STOP |= dict.fromkeys((Stop.FAILED, Stop.UNCLEAR), Unusable.HALF_WRITTEN)


@dataclass(frozen=True, kw_only=True, slots=True)
class JudgedReply:
    messages: list[Json]
    answer: str | None  # None while the model has more to do
    flaw: Unusable | None
    text: str
    misfit: str = ""  # how the answer fails to fit


def judged(reply: ModelReply) -> JudgedReply:
    flaw, goes_on = _BY_STOP.get(reply.stop), bool(reply.calls) or (reply.stop is Stop.PAUSED and not reply.is_empty)
    if not all(call.is_function for call in reply.calls):
        flaw = flaw or Unusable.UNANSWERABLE
    elif any(stops_halfway(call.arguments) for call in reply.calls):
        flaw = flaw or Unusable.HALF_WRITTEN
    elif not (goes_on or reply.text.strip()):
        flaw = flaw or Unusable.EMPTY
    return JudgedReply(messages=reply.messages, answer=None if goes_on else reply.text, flaw=flaw, text=reply.text)


def format_named(api: str) -> Format:
    if api not in FORMATS:
        raise SettingsError(f"api must be one of {', '.join(FORMATS)}, not {api!r}.")
    return FORMATS[api]


def spoken_by(client: object) -> list[str]:
    """The client's formats, the default first."""
    found = [name for name, format in FORMATS.items() if format.serves(client)]
    if not found:
        raise SettingsError(f"A run needs a client of the kind that wrap takes, not a {type(client).__name__}.")
    return found


def as_reply(body: Json) -> JudgedReply | None:
    return next((judged(format.parse_reply(body)) for format in FORMATS.values() if format.is_reply(body)), None)


def arguments_of(call: ToolCall) -> Any:
    """Malformed ones stay text. Some servers send nothing for a call that has none."""
    with suppress(ValueError, RecursionError):
        return parsed if (parsed := loads(call.arguments.strip() or "{}")) is not None else {}
    return call.arguments


def result_messages(format: Format, results: Sequence[tuple[ToolCall, str, bool, list[list[str]]]]) -> list[Json]:
    """Each result is its call, its text, whether it failed, and its files."""
    texts = [
        format.result(call, f"Error: {text}" if failed and not format.flags_failed_results else text, failed=failed)
        for call, text, failed, _ in results
    ]
    files = [[EncodedFile(*fields) for fields in each] for *_, each in results]
    return format.join_with_files(texts, files) if any(files) else format.join_results(texts)
