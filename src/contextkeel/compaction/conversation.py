"""A request, read once: each message is measured the first time that it is seen."""

from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec

from contextkeel.compaction.markers import RECALL_PLACEHOLDER
from contextkeel.dialects import Dialect, parts
from contextkeel.dialects.entry import Entry, Role
from contextkeel.errors import InvalidRequest
from contextkeel.events import Target
from contextkeel.jsonio import Json, dumps, loads
from contextkeel.memo import Memo
from contextkeel.settings import PIN_MARK
from contextkeel.tokens.counting import MESSAGE_TOKENS, REPLY_TOKENS, count, count_entry

REMEMBERED_MESSAGES = 50_000
BLOCK = 16  # old messages are recognised this many at a time
_encode_plain = msgspec.json.Encoder().encode


class Shape(NamedTuple):
    """All that the path between cuts needs of a message. It holds no text, so remembering it is cheap."""

    digest: bytes  # ignores cache marks
    role: Role
    tokens: int
    guessed_tokens: int
    size_bytes: int
    media_bytes: int
    call_ids: tuple[str, ...]
    result_ids: tuple[str, ...]
    from_user: bool
    pinned: bool
    asks_recall: bool
    cache_marked: bool
    bound: bool
    needs_next: bool
    needs_previous: bool
    disordered: bool
    carried: bool
    restarts: bool
    loads: tuple[str, ...]


@dataclass(kw_only=True)
class Conversation:
    request: Json
    dialect: Dialect
    target: Target
    reader: "Reader"
    messages: list[Json]
    shapes: list[Shape]
    pinned: list[int]  # messages that came with a pin mark
    changed: bool  # `messages` are no longer those of `request`
    head: int  # how many leading messages are the system prompt
    ignored: int  # the provider reads the history from this message on
    system_tokens: int
    schema_tokens: int
    other_bytes: int
    capped_results: int = 0
    _entries: dict[int, Entry] = field(default_factory=dict, init=False)

    @property
    def fixed_tokens(self) -> int:
        return self.system_tokens + self.schema_tokens + REPLY_TOKENS

    @cached_property
    def tokens(self) -> int:
        """The whole request, before calibration."""
        return self.fixed_tokens + sum(shape.tokens for shape in self.shapes[self.head :])

    @cached_property
    def size_bytes(self) -> int:
        return self.other_bytes + sum(shape.size_bytes for shape in self.shapes[self.head :])

    def entry(self, index: int) -> Entry:
        if index not in self._entries:
            self._entries[index] = self.dialect.read(self.messages[index])
        return self._entries[index]

    def shape_of(self, message: Json) -> Shape:
        return self.reader.shape(message, self.dialect, self.target.tenant)


class Reader:
    def __init__(self) -> None:
        self._shapes: Memo[tuple[str, str, bytes], Shape] = Memo(REMEMBERED_MESSAGES)
        self._blocks: Memo[tuple[str, str, bytes], list[Shape]] = Memo(REMEMBERED_MESSAGES)
        self._counts: Memo[tuple[str, bytes], int] = Memo(2_000)

    def read(self, request: Json, dialect: Dialect, target: Target) -> Conversation:
        try:
            return self._read(request, dialect, target)
        except RecursionError:
            raise InvalidRequest("the request is nested too deeply to be sent as JSON") from None
        except (TypeError, AttributeError) as error:
            raise InvalidRequest(f"the request has a field of the wrong type: {error}") from error

    def _read(self, request: Json, dialect: Dialect, target: Target) -> Conversation:
        messages, blocks = _as_plain_data(dialect.history(request))
        tenant, shapes = target.tenant, list[Shape]()
        for block in blocks:
            key = dialect.name, tenant, sha256(block).digest()
            if not (known := self._blocks.get(key)):
                indexes = range(len(messages))[len(shapes) : len(shapes) + BLOCK]
                known = [self._shape_at(index, messages, dialect, tenant) for index in indexes]
                if len(known) == BLOCK:
                    self._blocks.put(key, known, BLOCK)
            shapes += known
        marked = [index for index, shape in enumerate(shapes) if shape.pinned]
        pinned = [index for index in marked if messages[index][PIN_MARK]]
        for index in marked:
            messages[index] = {key: value for key, value in messages[index].items() if key != PIN_MARK}
        head = next((index for index, shape in enumerate(shapes) if shape.role != "system"), len(shapes))
        carried = [index for index, shape in enumerate(shapes) if shape.carried]
        ignored = max((index for index in carried if shapes[index].restarts), default=0)
        shapes[head:ignored] = [shape._replace(tokens=0, guessed_tokens=0) for shape in shapes[head:ignored]]
        loaded = {name for index in carried for name in shapes[index].loads}
        system = dialect.system_text(request)
        system_tokens = MESSAGE_TOKENS + self._count(system.encode(errors="replace"), tenant) if system else 0
        return Conversation(
            request=request,
            dialect=dialect,
            target=target,
            reader=self,
            messages=messages,
            shapes=shapes,
            pinned=pinned,
            changed=bool(marked),
            head=head,
            ignored=ignored,
            system_tokens=system_tokens + sum(shape.tokens for shape in shapes[:head]),
            schema_tokens=sum(self._count(dumps(schema), tenant) for schema in dialect.schemas(request, loaded)),
            other_bytes=len(dumps(dialect.with_history(request, messages[:head]))),
        )

    def _shape_at(self, index: int, messages: list[Json], dialect: Dialect, tenant: str) -> Shape:
        try:
            return self.shape(messages[index], dialect, tenant)
        except (InvalidRequest, TypeError, AttributeError) as error:
            raise InvalidRequest(f"{dialect.history_field}[{index}] cannot be read: {error}") from error

    def shape(self, message: Json, dialect: Dialect, tenant: str) -> Shape:
        data = dumps(message)
        key = dialect.name, tenant, sha256(data).digest()
        return self._shapes.get(key) or self._shapes.put(key, _measure(message, data, dialect))

    def _count(self, data: bytes, tenant: str) -> int:
        key = tenant, sha256(data).digest()
        return self._counts.get(key) or self._counts.put(key, count(data.decode()))


def _as_plain_data(messages: list[Any]) -> tuple[list[Json], list[bytes]]:
    """The messages, and each block of them as JSON."""
    blocks = [messages[start : start + BLOCK] for start in range(0, len(messages), BLOCK)]
    try:
        return messages, list(map(_encode_plain, blocks))
    except (TypeError, UnicodeEncodeError):  # an SDK's reply object, or a lone surrogate
        encoded = list(map(dumps, blocks))
        return [message for block in encoded for message in loads(block)], encoded


def _measure(message: Json, data: bytes, dialect: Dialect) -> Shape:
    if not isinstance(message, dict):
        raise InvalidRequest(f"it must be an object, not {type(message).__name__}")
    entry = dialect.read(message)
    tokens, guessed = count_entry(entry)
    identity = parts.unmarked(message)
    return Shape(
        digest=sha256(data if identity == message else dumps(identity)).digest(),
        role=entry.role,
        tokens=tokens,
        guessed_tokens=guessed,
        size_bytes=len(data) + 1,
        media_bytes=max(0, len(data) - len(dumps(entry.full_text))) if entry.media else 0,
        call_ids=tuple(call.id for call in entry.calls),
        result_ids=tuple(result.call_id for result in entry.results),
        from_user=entry.role == "user" or (entry.role == "tool" and bool(entry.text)),
        pinned=PIN_MARK in message,
        asks_recall=any(RECALL_PLACEHOLDER in result.text[:200] for result in entry.results),
        cache_marked=parts.cache_mark(message) is not None,
        bound=entry.bound,
        needs_next=entry.needs_next,
        needs_previous=entry.needs_previous,
        disordered=entry.disordered,
        carried=entry.carried,
        restarts=entry.restarts,
        loads=tuple(entry.loads),
    )
