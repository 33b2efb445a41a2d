"""A request, read once: each message is measured the first time that it is seen."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from contextkeel.compaction.markers import RECALL_PLACEHOLDER
from contextkeel.compaction.offer import call_digest, free_name, is_declared
from contextkeel.compaction.prompt import Prompt
from contextkeel.errors import InvalidRequest
from contextkeel.events import Target
from contextkeel.formats import Format
from contextkeel.formats.entry import Entry, Role
from contextkeel.jsonio import Json, as_plain_data, dumps
from contextkeel.memo import Memo
from contextkeel.profiles.counting import MESSAGE_TOKENS, REPLY_TOKENS, count, count_entry
from contextkeel.settings import PIN_MARK

REMEMBERED_MESSAGES = 50_000
REMEMBERED_ENTRIES = 64  # keeping all of a long history's would set off full garbage collections
BLOCK = 16  # old messages are recognised this many at a time
tokens_of: Callable[["MessageStats"], int] = attrgetter("tokens")
_encode_plain = msgspec.json.Encoder().encode


class MessageStats(NamedTuple):
    """All that the path between cuts needs of a message. It holds no text, so remembering it is cheap."""

    digest: bytes  # ignores cache marks
    role: Role
    tokens: int
    guessed_tokens: int
    turn_tokens: int  # of those, what is not read once the user has spoken again
    size_bytes: int
    media_bytes: int
    call_ids: tuple[str, ...]
    call_names: tuple[str, ...]
    call_digests: tuple[bytes, ...]  # in the order of the ids, and then for hosted calls
    result_ids: tuple[str, ...]
    result_names: tuple[str, ...]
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
    media: int
    loads: tuple[str, ...]


@dataclass(kw_only=True)
class Conversation:
    request: Json
    format: Format
    target: Target
    reader: "Reader"
    messages: list[Json]
    stats: list[MessageStats]
    keys: list[str]  # `keys[n]` stands for the first `n` messages after the system prompt, where many put the time
    special: list[int]  # the few messages that are marked, ask for recall or hold state
    pinned: list[int]  # messages that came with a pin mark
    changed: bool  # `messages` are no longer those of `request`
    head: int  # how many leading messages are the system prompt
    ignored: int  # the provider reads the history from this message on
    system_tokens: int
    schema_tokens: int
    other_bytes: int
    prompt: Prompt
    capped_results: int = 0
    may_offer_recall: bool = False  # once it is cut
    _entries: Memo[int, Entry] = field(default_factory=lambda: Memo(REMEMBERED_ENTRIES), init=False)

    @property
    def fixed_tokens(self) -> int:
        return self.system_tokens + self.schema_tokens + REPLY_TOKENS

    @cached_property
    def tokens(self) -> int:
        """The whole request, before calibration."""
        return self.fixed_tokens + sum(map(tokens_of, self.stats[self.head :]))

    @cached_property
    def size_bytes(self) -> int:
        return self.other_bytes + sum(stat.size_bytes for stat in self.stats[self.head :])

    @property
    def recall_tool(self) -> str | None:
        """The name under which a cut view offers our tool."""
        return self._free_name if self.may_offer_recall else None

    @property
    def offers_recall(self) -> bool:
        return bool(self.recall_tool) or is_declared(self.format, self.without_talk)

    @cached_property
    def _free_name(self) -> str | None:
        return free_name(self.format, self.without_talk)

    @cached_property
    def without_talk(self) -> Json:
        """The request with only the messages that hold state, such as added tools. It is quick to ask about."""
        return self.format.with_history(self.request, [self.messages[i] for i in self.special if self.stats[i].carried])

    @property
    def own_keys(self) -> list[str]:
        """Without a closing system message, which some clients take away again."""
        return self.keys[: self.last_index("user", "assistant", "tool") + 2]

    @property
    def ends_on_question(self) -> bool:
        """After a tool's result, saying nothing can be a model's way to finish."""
        last_action = self.last_index("assistant", "tool")
        follows_result = last_action >= 0 and self.stats[last_action].role == "tool"
        is_asked = self.last_index("user") > last_action and not follows_result
        return is_asked and not self.format.may_answer_with_nothing(self.request)

    def last_index(self, *roles: Role) -> int:
        return next((index for index in reversed(range(len(self.stats))) if self.stats[index].role in roles), -1)

    def entry(self, index: int) -> Entry:
        return self._entries.get(index) or self._entries.put(index, self.format.read(self.messages[index]))

    def stats_of(self, message: Json) -> MessageStats:
        return self.reader.stats(message, self.format, self.target.tenant)


class _Block(NamedTuple):
    stats: list[MessageStats]
    keys: list[str]
    special: list[int]


class Reader:
    def __init__(self) -> None:
        self._stats: Memo[tuple[str, str, bytes], MessageStats] = Memo(REMEMBERED_MESSAGES)
        self._blocks: Memo[tuple[str, str, str, int, int], _Block] = Memo(REMEMBERED_MESSAGES)
        self._counts: Memo[tuple[str, bytes], int] = Memo(2_000)
        self._prompts: Memo[tuple[bytes, ...], Prompt] = Memo(200_000)

    def read(self, request: Json, format: Format, target: Target) -> Conversation:
        try:
            return self._read(request, format, target)
        except RecursionError:
            raise InvalidRequest("the request is nested too deeply to be sent as JSON") from None
        except (TypeError, AttributeError) as error:
            raise InvalidRequest(f"the request has a field of the wrong type: {error}") from error

    def _read(self, request: Json, format: Format, target: Target) -> Conversation:
        messages, blocks = _as_plain_data(format.history(request))
        tenant, stats, keys, special = target.tenant, list[MessageStats](), [""], list[int]()
        for data in blocks:
            # Not hashlib, which gives up the GIL for each block, and then waits behind any cut that is being made.
            key = format.name, tenant, keys[-1] or str(len(stats)), len(data), hash(data)
            if not (block := self._blocks.get(key)):
                block = self._read_block(messages, len(stats), keys[-1], format, tenant)
                if len(block.stats) == BLOCK:
                    self._blocks.put(key, block, BLOCK)
            stats += block.stats
            keys += block.keys
            special += block.special
        marked = [index for index in special if stats[index].pinned]
        pinned = [index for index in marked if messages[index][PIN_MARK]]
        for index in marked:
            messages[index] = {key: value for key, value in messages[index].items() if key != PIN_MARK}
        head = next((index for index, stat in enumerate(stats) if stat.role != "system"), len(stats))
        carried = [index for index in special if stats[index].carried]
        ignored = max((index for index in carried if stats[index].restarts), default=0)
        stats[head:ignored] = map(weightless, stats[head:ignored])
        loaded = {name for index in carried for name in stats[index].loads}
        if not format.reads_old_reasoning(request):
            asked = next((index for index in reversed(range(len(stats))) if stats[index].role == "user"), 0)
            stats[:asked] = [_once_old(stat) if stat.needs_next or stat.turn_tokens else stat for stat in stats[:asked]]
        system, schemas = format.system_text(request), format.schemas(request, loaded)
        system_digest, system_tokens = self._count(system.encode(errors="replace"), tenant)
        counted = [self._count(dumps(schema), tenant) for schema in schemas]
        digests = system_digest, *(digest for digest, _ in counted), *(stat.digest for stat in stats[:head])
        if (prompt := self._prompts.get(digests)) is None:
            prompt = Prompt.of([system, *(format.read(m).text for m in messages[:head])], format.tools(request))
            self._prompts.put(digests, prompt, len(prompt.marks) + 10)
        return Conversation(
            request=request,
            format=format,
            target=target,
            reader=self,
            messages=messages,
            stats=stats,
            keys=keys,
            special=special,
            pinned=pinned,
            changed=bool(marked),
            head=head,
            ignored=ignored,
            system_tokens=MESSAGE_TOKENS * bool(system) + system_tokens + sum(stat.tokens for stat in stats[:head]),
            schema_tokens=sum(tokens for _, tokens in counted),
            prompt=prompt,
            other_bytes=len(dumps(format.with_history(request, messages[:head]))),
        )

    def _read_block(self, messages: list[Json], start: int, key: str, format: Format, tenant: str) -> _Block:
        block = _Block([], [], [])
        for index in range(start, min(start + BLOCK, len(messages))):
            block.stats.append(stat := self._stats_at(index, messages, format, tenant))
            if key or stat.role != "system":
                key = sha256((key or f"{format.name} {index}").encode() + stat.digest).hexdigest()
            block.keys.append(key)
            if stat.pinned or stat.carried or stat.asks_recall or stat.cache_marked:
                block.special.append(index)
        return block

    def _stats_at(self, index: int, messages: list[Json], format: Format, tenant: str) -> MessageStats:
        try:
            return self.stats(messages[index], format, tenant)
        except (InvalidRequest, TypeError, AttributeError) as error:
            raise InvalidRequest(f"{format.history_field}[{index}] cannot be read: {error}") from error

    def stats(self, message: Json, format: Format, tenant: str) -> MessageStats:
        data = dumps(message)
        key = format.name, tenant, sha256(data).digest()
        return self._stats.get(key) or self._stats.put(key, _measure(message, data, format))

    def _count(self, data: bytes, tenant: str) -> tuple[bytes, int]:
        key = tenant, sha256(data).digest()
        return key[1], self._counts.get(key) or self._counts.put(key, count(data.decode()))


def weightless(stat: MessageStats) -> MessageStats:
    """For a message that the provider does not read."""
    return stat._replace(tokens=0, guessed_tokens=0)


def _once_old(stat: MessageStats) -> MessageStats:
    if stat.needs_next:
        return weightless(stat)
    return stat._replace(tokens=stat.tokens - stat.turn_tokens, guessed_tokens=stat.guessed_tokens - stat.turn_tokens)


def _as_plain_data(messages: list[Any]) -> tuple[list[Json], list[bytes]]:
    """The messages, and each block of them as JSON."""
    blocks = [messages[start : start + BLOCK] for start in range(0, len(messages), BLOCK)]
    try:
        return messages, list(map(_encode_plain, blocks))
    except (TypeError, UnicodeEncodeError):  # an SDK's reply object, or a lone surrogate
        return as_plain_data(messages), list(map(dumps, blocks))


def _measure(message: Json, data: bytes, format: Format) -> MessageStats:
    if not isinstance(message, dict):
        raise InvalidRequest(f"it must be an object, not {type(message).__name__}")
    entry = format.read(message)
    tokens, guessed = count_entry(entry)
    identity = format.unmarked(message)
    return MessageStats(
        digest=sha256(data if identity == message else dumps(identity)).digest(),
        role=entry.role,
        tokens=tokens,
        guessed_tokens=guessed,
        turn_tokens=entry.turn_tokens,
        size_bytes=len(data) + 1,
        media_bytes=max(0, len(data) - len(dumps(entry.full_text))) if entry.media else 0,
        call_ids=tuple(call.id for call in entry.calls),
        call_names=tuple(call.name for call in entry.calls),
        call_digests=tuple(map(call_digest, [*entry.calls, *(call for call, _ in entry.hosted)])),
        result_ids=tuple(result.call_id for result in entry.results),
        result_names=tuple(result.name for result in entry.results),
        from_user=entry.role == "user" or (entry.role == "tool" and bool(entry.text)),
        pinned=PIN_MARK in message,
        asks_recall=any(RECALL_PLACEHOLDER in result.text[:200] for result in entry.results),
        cache_marked=format.cache_mark(message) is not None,
        bound=entry.bound,
        needs_next=entry.needs_next,
        needs_previous=entry.needs_previous,
        disordered=entry.disordered,
        carried=entry.carried,
        restarts=entry.restarts,
        media=len(entry.media),
        loads=tuple(entry.loads),
    )
