"""Conversations from the files that people have."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, Literal

from contextkeel.compaction.conversation import Conversation, Reader
from contextkeel.errors import InvalidRequest, KeelError
from contextkeel.events import Target
from contextkeel.formats import Format, format_of, parts, unlabelled
from contextkeel.formats.entry import Entry
from contextkeel.formats.unlabelled import HISTORY_FIELDS, KNOWN_ROLES, stated_role, why_unreadable
from contextkeel.jsonio import Json
from contextkeel.report.files import BadLog, json_values, name_of

FileLayout = Literal["document", "array", "lines", "message lines"]
_RUN_FIELDS = {"format", "id", "calls"}
_WANTED = f"a list of messages or an object with {' or '.join(map(repr, sorted(HISTORY_FIELDS, reverse=True)))}"
_INTERLEAVED = 64  # conversations that a log of requests may have going on at once


@dataclass(frozen=True, kw_only=True)
class Log:
    name: str  # the file, and the place in it
    request: Json
    format: Format
    layout: FileLayout
    is_bare: bool = False  # it came as messages alone
    earlier_requests: int = 0  # logged requests that this one extends

    @property
    def model(self) -> str:
        return self.format.model(self.request)

    @property
    def messages(self) -> list[Json]:
        return self.format.history(self.request)

    @property
    def unknown_roles(self) -> dict[str, int]:
        """Each with the first message that has it."""
        first: dict[str, int] = {}
        for index, message in enumerate(self.messages):
            if isinstance(role := stated_role(message), str) and role not in KNOWN_ROLES:
                first.setdefault(role[:60], index)
        return first

    def read(self, reader: Reader) -> Conversation:
        with self.named_in_errors():
            return reader.read(self.request, self.format, Target(model=self.model))

    def named_in_errors(self) -> AbstractContextManager[None]:
        return _named(self.name)


def read_logs(path: str, format_name: str | None = None) -> Iterator[Log]:
    """The conversations in a file, or in standard input for "-". Raises `BadLog`."""
    format_of({}, format_name)  # a wrong name is no fault of the file
    name, values = name_of(path), json_values(path)
    opening = list(islice(values, 2))
    if not opening:
        raise BadLog(f"{name} is empty.")
    first = opening[0][1]
    if not _is_conversation(first):
        yield _from_message_lines(name, list(chain(opening, values)), format_name)
    elif len(opening) > 1:
        yield from (_log(f"{name}, line {line}", value, "lines", format_name) for line, value in chain(opening, values))
    elif isinstance(first, list) and first and _is_conversation(first[0]):
        yield from (
            _log(f"{name}, item {number}", value, "array", format_name) for number, value in enumerate(first, 1)
        )
    else:
        yield _log(name, first, "document", format_name)


def whole_conversations(paths: Iterable[str], format_name: str | None = None) -> Iterator[Log]:
    """As `read_logs`. Where every request of a conversation was logged, the longest stands for them all."""
    waiting: list[tuple[Log, list[Json]]] = []
    for log in (log for path in paths for log in read_logs(path, format_name)):
        messages = log.messages
        for place, (other, its_messages) in enumerate(waiting):
            # Twice the same is a retry in a log of requests, and elsewhere two conversations.
            may_merge = len(messages) != len(its_messages) or other.earlier_requests
            if may_merge and _start_alike(messages, its_messages) and _same_setting(log, other):
                log, messages = max((log, messages), waiting.pop(place), key=lambda each: len(each[1]))
                log = replace(log, earlier_requests=other.earlier_requests + 1)
                break
        waiting.append((log, messages))
        if len(waiting) > _INTERLEAVED:
            yield waiting.pop(0)[0]
    yield from (log for log, _ in waiting)


def _start_alike(one: list[Json], other: list[Json]) -> bool:
    """The shorter is the start of the longer. Backwards, since conversations differ least at their start."""
    return all(
        one[index] == other[index] or parts.unmarked(one[index]) == parts.unmarked(other[index])
        for index in reversed(range(min(len(one), len(other))))
    )


def _same_setting(log: Log, other: Log) -> bool:
    with log.named_in_errors():
        return (log.model, log.format.system_text(log.request)) == (
            other.model,
            other.format.system_text(other.request),
        )


def _is_conversation(value: object) -> bool:
    return unlabelled.is_request(value) if isinstance(value, dict) else isinstance(value, list)


def _described(value: object) -> str:
    if not isinstance(value, dict):
        return "is not one"
    return f"has the fields {', '.join(name[:40] for name in islice(value, 8)) or '(none)'}"


def _log(name: str, value: Any, layout: FileLayout, format_name: str | None) -> Log:
    with _named(name):
        if isinstance(value, list):
            request, format = _around(value, format_name)
        elif isinstance(value, dict) and (type(value.get("format")) is int or value.keys() >= _RUN_FIELDS):
            request, format = _from_exported_run(value, format_name)
        elif isinstance(value, dict) and not HISTORY_FIELDS.isdisjoint(value):
            request, format = value, format_of(value, format_name)
        else:
            raise InvalidRequest(f"expected {_WANTED}, but this {_described(value)}.")
        log = Log(name=name, request=request, format=format, layout=layout, is_bare=isinstance(value, list))
        _check_is_understood(log)
    return log


def _check_is_understood(log: Log) -> None:
    """A framework's own form of messages can pass for a provider's, and would give figures that mean nothing."""
    if not (messages := log.messages):
        raise InvalidRequest("it holds no messages.")
    if not any(stated_role(message) == "user" for message in messages) and (roles := log.unknown_roles):
        found = ", ".join(map(repr, islice(roles, 5)))
        raise InvalidRequest(f"no message has the role 'user'. Rename {found} to system, user, assistant or tool.")
    if not any(why_unreadable(message, log.format) or not is_empty(log.format.read(message)) for message in messages):
        raise InvalidRequest(f"no message has any 'content'. The first {_described(messages[0])}.")


def is_empty(entry: Entry) -> bool:
    held = entry.text, entry.calls, entry.results, entry.hosted, entry.media, entry.unquoted, entry.sealed_tokens
    return not any(held) and not entry.bound


def _from_message_lines(name: str, lines: list[tuple[int, Any]], format_name: str | None) -> Log:
    log = _log(name, [value for _, value in lines], "message lines", format_name)
    for line, value in lines:
        if not (problem := why_unreadable(value, log.format)):
            continue
        if stated_role(value) is None and line == lines[0][0]:
            place = f"{name}, line {line}" if lines[1:] else name
            raise BadLog(f"{place}: expected a message, {_WANTED}, but this {_described(value)}.")
        raise BadLog(f"{name}, line {line}: not a message: {problem}.")
    return log


def _around(messages: list[Any], format_name: str | None) -> tuple[Json, Format]:
    """A request for bare messages, in the format that they show."""
    format = format_of({}, format_name) if format_name else unlabelled.format_of_messages(messages)
    return format.with_history({}, messages), format


def _from_exported_run(document: Json, format_name: str | None) -> tuple[Json, Format]:
    from contextkeel.runs.snapshots import parse

    run = parse(document)
    # A person may add an instruction to an exported run as plain text.
    messages = [unlabelled.user_message(each) if isinstance(each, str) else each for each in run.messages]
    request, format = _around(messages, format_name or run.api)
    if run.system:
        opening = format.with_system(format.with_history({}, []), run.system)
        request = format.with_history(opening, [*format.history(opening), *messages])
    return format.with_model(request, run.model) if run.model else request, format


@contextmanager
def _named(name: str) -> Iterator[None]:
    try:
        yield
    except KeelError as error:
        raise BadLog(f"{name}: {error}") from error
