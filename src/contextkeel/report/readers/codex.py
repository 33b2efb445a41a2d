"""Codex's rollouts: the items of a Responses history, among events that give each reply's usage."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from hashlib import sha256

from contextkeel.formats import FORMATS
from contextkeel.formats.parts import objects, text_of
from contextkeel.jsonio import Json, dumps, without
from contextkeel.report.log import Caveats, Log, LoggedTurn, LoggedUsage, named
from contextkeel.report.readers.calls import UNKNOWN_ROW
from contextkeel.report.readers.fields import Row, mapping, seconds, text, tokens, usage_of

_FORMAT = FORMATS["responses"]
_KINDS = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")


def recognises(row: Json) -> bool:
    is_oldest_form = "record_type" in row or row.keys() - {"git"} == {"id", "timestamp", "instructions"}
    return is_oldest_form or (row.get("type") in _KINDS and "payload" in row)


class _Rollout:
    def __init__(self, name: str) -> None:
        self._name, self.parts = name, list[Log]()
        self.session = self.forked_from = self._model = self._instructions = self._kind = ""
        self._items, self._turns = list[Json](), list[LoggedTurn]()
        self._is_in_reply = self._usage_came_first = self._has_records = self.lacks_its_start = False
        self._last_count: object = None

    def add(self, row: Json) -> None:
        kind, payload, at = row.get("type"), mapping(row.get("payload")), seconds(row.get("timestamp"))
        if kind == "session_meta" or (not kind and "instructions" in row):
            self._open(payload or row)
        elif kind == "turn_context":
            self._model = text(payload, "model") or self._model
        elif kind == "response_item" or (kind and "payload" not in row):
            self._add_item(payload or row, at)
        elif kind == "token_usage_record":
            self._has_records = True
            self._add_usage(usage_of(payload.get("usage")), at)
        elif kind == "compacted":
            asked = [item for item in self._items if item.get("role") == "user"]
            summary = [*asked, _FORMAT.user_message(text(payload, "message"))]
            self.go_on_from(objects(payload.get("replacement_history")) or summary, " (after a compaction)")
        elif payload.get("type") == "thread_rolled_back" and (count := tokens(payload, "num_turns")):
            asked_at = [index for index, item in enumerate(self._items) if item.get("role") == "user"]
            self.go_on_from(self._items[: min(asked_at[-count:], default=0)], " (a branch)")
        elif payload.get("type") == "token_count" and not self._has_records:
            info = mapping(payload.get("info"))
            usage, total = usage_of(info.get("last_token_usage") or payload), info.get("total_token_usage")
            if usage and (total or usage) != self._last_count:  # it is written again with each change of rate limits
                self._last_count = total or usage
                self._add_usage(usage, at)

    def go_on_from(self, items: list[Json], kind: str) -> None:
        """Ends a conversation, and starts the next with `items`."""
        if self._turns:
            request: Json = {"model": self._model, "input": self._items}
            if self._instructions and all(text_of(item.get("content")) != self._instructions for item in self._items):
                request["instructions"] = self._instructions
            log = Log(name=self._kind, request=request, format=_FORMAT, has_only_logged_turns=True)
            self.parts.append(replace(log, logged=tuple(self._turns)))
        self._items, self._turns, self._kind = list(map(_as_sent, items)), [], kind
        self._is_in_reply = self._usage_came_first = False

    def _open(self, about: Json) -> None:
        if not self.session:  # a fork repeats its parent's opening
            self.session, self.forked_from = text(about, "id") or self._name, text(about, "forked_from_id")
            self.lacks_its_start = "forked_from_ordinal_exclusive" in about
            self._instructions = text(mapping(about.get("base_instructions")), "text")

    def _add_item(self, item: Json, at: float | None) -> None:
        if item.get("type") == "ghost_snapshot":  # for undo, and never sent
            return
        role = _FORMAT.read(item := _as_sent(item)).role
        is_reply = role == "assistant" and item.get("type") != "compaction"
        if is_reply and not (self._is_in_reply or self._usage_came_first):
            self._turns.append(LoggedTurn(len(self._items), None, at, self._model))
        self._is_in_reply = is_reply
        self._usage_came_first &= role != "user"
        self._items.append(item)

    def _add_usage(self, usage: LoggedUsage | None, at: float | None) -> None:
        """Some versions write it before the reply and some after. A request to compact leaves no reply."""
        if self._turns and not self._turns[-1].usage:
            self._turns[-1] = self._turns[-1]._replace(usage=usage)
        elif self._items:
            self._turns.append(LoggedTurn(len(self._items), usage, at, self._model))
            self._usage_came_first = True
        self._is_in_reply = False


def read(name: str, rows: Iterable[Row], counted: set[bytes], caveats: Caveats) -> Iterator[Log]:
    """A conversation for each stretch between compactions and rollbacks."""
    rollout = _Rollout(name)
    for place, row in rows:
        with named(place):
            rollout.add(row := mapping(row))
        if row.get("type") not in _KINDS and not {"role", "call_id"}.isdisjoint(mapping(row.get("payload"))):
            caveats.add(UNKNOWN_ROW, place)
    rollout.go_on_from([], "")
    if rollout.lacks_its_start:
        caveats.add("Forks whose earlier history is in another rollout, and counts as not in the log", name)
    if not rollout.parts:
        caveats.add("Transcripts in which no model has answered", name)
    for part, log in enumerate(rollout.parts, 1):
        turns, items = [], log.messages
        for turn in log.logged:
            own, inherited = (
                sha256(dumps([session, part, turn.sent, turn.usage, items[turn.sent : turn.sent + 1]])).digest()
                for session in (rollout.session, rollout.forked_from)
            )
            turns += [] if own in counted or inherited in counted else [turn]
            counted.update([own, inherited] if rollout.forked_from else [own])
        if turns:
            yield replace(
                log, name=f"{name}, part {part}{log.name}" if rollout.parts[1:] else name, logged=tuple(turns)
            )


def _as_sent(item: Json) -> Json:
    return without(item, "internal_chat_message_metadata_passthrough")
