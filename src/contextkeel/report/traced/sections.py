"""A traced request as the stretches of text that a model reads, and the search for a user's words in them."""

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Literal, NamedTuple

from contextkeel.compaction import matches
from contextkeel.compaction.offer import may_be_ours
from contextkeel.compaction.record import frame
from contextkeel.errors import InvalidRequest
from contextkeel.formats import FORMATS, Format
from contextkeel.formats.entry import Entry
from contextkeel.formats.reply import MISSHAPEN
from contextkeel.jsonio import Json, as_text, dumps, loads
from contextkeel.traces import TracedCall, TracedTurn

Place = Literal["prompt", "messages", "notes", "record", "recall"]
UNREADABLE = (InvalidRequest, ValueError, RecursionError, *MISSHAPEN)

_ESCAPE = re.compile(r'\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\["\\/nrt]')
_SPACED_SIGN = re.compile(r" ?([:,{}\[\]]) ?")
_DEEPEST_NESTING = 3  # of JSON within JSON strings
_AROUND = 40


class Section(NamedTuple):
    place: Place
    role: str
    label: str
    text: str
    call_id: str = ""  # of a result
    message: int | None = None  # its index in the request's list


class Sections:
    """For one conversation, whose requests mostly hold the same messages."""

    def __init__(self) -> None:
        self._entries: dict[bytes, Entry] = {}

    def of(self, turn: TracedTurn, call: TracedCall | None = None) -> list[Section]:
        """Of the request that came in, or of one that went out."""
        body = (call or turn).body
        try:
            format, request = request_of(turn, body)
            return [*_prompt(format, request), *self._history(format, request, is_view=call is not None)]
        except UNREADABLE:
            return [Section("messages", "other", "a request that cannot be read", body.decode(errors="replace"))]

    def _history(self, format: Format, request: Json, *, is_view: bool) -> Iterator[Section]:
        tools, is_prompt = dict[str, str](), True
        for index, message in enumerate(format.history(request)):
            entry = self._entries.get(key := dumps(message)) or self._entries.setdefault(key, format.read(message))
            is_prompt &= entry.role == "system"
            if entry.unquoted:
                yield Section("messages", entry.role, "reasoning or other blocks", entry.unquoted, message=index)
            for call in (*entry.calls, *(call for call, _ in entry.hosted)):
                tools[call.id] = call.name
            for result in (*entry.results, *(result for _, result in entry.hosted)):
                tool = tools.get(result.call_id) or result.name or "a tool"
                place: Place = "recall" if is_view and may_be_ours(tool) else "messages"
                yield Section(place, "tool", f"result of {tool}", result.text, result.call_id, index)
            role = "user" if entry.role == "tool" else entry.role
            said = Section(
                "prompt" if is_prompt else "messages",
                role,
                "system prompt" if is_prompt else role,
                entry.text,
                "",
                index,
            )
            yield from (each for each in (_taken_apart(said) if is_view and role == "user" else [said]) if each.text)
            for call in (*entry.calls, *(call for call, _ in entry.hosted)):
                place = "recall" if is_view and may_be_ours(call.name) else "messages"
                yield Section(place, "assistant", f"call of {call.name}", call.arguments, message=index)
            yield from (Section("messages", role, "attachment", media.label, message=index) for media in entry.media)


def request_of(turn: TracedTurn, body: bytes) -> tuple[Format, Json]:
    """With the model, which some formats have in the URL."""
    format = FORMATS[turn.format]
    return format, format.with_model(loads(body), turn.model)


def _prompt(format: Format, request: Json) -> Iterator[Section]:
    if system := format.system_text(request):
        yield Section("prompt", "system", "system prompt", system)
    if tools := format.tools(request):
        yield Section("prompt", "schemas", "tool definitions", as_text(tools))


def _taken_apart(said: Section) -> list[Section]:
    """What contextkeel wrote, apart from the user's own words beside it."""
    text = said.text
    if found := frame.ENCLOSED.search(text):
        notes = found["notes"] or ""
        ours = [
            said._replace(place="notes", label="notes", text=notes),
            said._replace(place="record", label="record", text=found[0].replace(notes, "", 1)),
        ]
    elif found := matches.ENCLOSED.search(text):
        ours = [said._replace(place="recall", label="lines brought back", text=found[0])]
    else:
        return [said]
    return [said._replace(text=text[: found.start()].strip()), *ours, said._replace(text=text[found.end() :].strip())]


class Search:
    """Blind to spacing, and to the escapes of JSON that a tool or a model has put inside a string."""

    def __init__(self, text: str) -> None:
        self.text, self._wanted = text, {_tight(form) for form in _unescapings(text) if form.strip()}
        self.excerpt = cache(self._excerpt)

    def among(self, sections: list[Section]) -> list[Section]:
        return [section for section in sections if self.excerpt(section.text)]

    def _excerpt(self, text: str) -> str:
        """Empty where `text` does not hold it."""
        for form in _unescapings(text):
            tight = _tight(form)
            if wanted := next((wanted for wanted in self._wanted if wanted in tight), None):
                shown, wanted = (form, self.text) if self.text in form else (tight, wanted)
                start, stop = max(0, shown.index(wanted) - _AROUND), shown.index(wanted) + len(wanted) + _AROUND
                return "…" * (start > 0) + shown[start:stop] + "…" * (stop < len(shown))
        return ""


def _unescapings(text: str) -> Iterator[str]:
    yield text
    for _ in range(_DEEPEST_NESTING):
        if text == (text := _ESCAPE.sub(lambda found: json.loads(f'"{found[0]}"'), text)):
            return
        yield text


def _tight(text: str) -> str:
    return _SPACED_SIGN.sub(r"\1", " ".join(text.split()))
