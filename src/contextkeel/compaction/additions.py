"""What a view brings back unasked from behind its cut, beside the message that needs it.

Each addition follows from the cut and the messages up to its own, so every later view has the same one.
"""

import json
import logging
from hashlib import sha256

from contextkeel.compaction.conversation import Conversation
from contextkeel.compaction.cut import Cut
from contextkeel.compaction.matches import Matcher
from contextkeel.compaction.outlines.embedded import parse_json
from contextkeel.compaction.passages import Passage, find_passages
from contextkeel.compaction.spans import find_spans
from contextkeel.formats.entry import ToolCall
from contextkeel.jsonio import Json
from contextkeel.memo import Memo
from contextkeel.profiles.counting import count

REMEMBERED_TOKENS = 2_000_000
MATCHES_SHARE, MOST_FOR_MATCHES = 0.35, 500  # of the room that the cut left, and in tokens
RESULT_SHARE = 0.9
LONGEST_STUB = 500  # characters
FAR_SHORTER = 5  # times

Addition = dict[int, str]
"""By a result's position, its new text. For a user's message, the text that goes before it, at 0."""


_additions: Memo[tuple[object, ...], Memo[tuple[str, int], Addition]] = Memo(2_000_000)
_matchers: Memo[tuple[str, str], Matcher] = Memo(REMEMBERED_TOKENS)
_calls: Memo[tuple[str, str], frozenset[bytes]] = Memo(200_000)


def forget_additions() -> None:
    for memo in _additions, _matchers, _calls:
        memo.clear()


def with_additions(conversation: Conversation, cut: Cut, edited: dict[int, Json | None]) -> dict[int, Json | None]:
    """`edited` has the messages that the cut changes."""
    stats, format = conversation.stats, conversation.format
    is_chat = not format.tools(conversation.request) and not any(stat.call_ids for stat in stats)
    if not cut.spare or (is_chat and not cut.adds_matches):
        return edited
    first = cut.made_at  # the model has answered all before it
    while first > cut.start and (first > len(stats) or stats[first - 1].role != "assistant"):
        first -= 1
    if is_chat:
        wanting = [index for index in range(first, len(stats)) if stats[index].role == "user"]
    else:
        wanting = [index for index in range(first, len(stats)) if stats[index].result_ids]
    if not wanting:
        return edited
    name = _name(conversation, cut), cut.record, cut.made_at, cut.spare, is_chat, conversation.offers_recall
    known = _additions.get(name) or _additions.put(name, Memo(4000), 500 + len(cut.record) // 10)
    edited, shown, spare = dict(edited), [cut.record], cut.spare
    for index in wanting:
        tokens = spare if index < cut.made_at else cut.spare  # what the cut itself held must fit together
        if (addition := known.get(key := (conversation.keys[index + 1], tokens))) is None:
            try:
                addition = (_matches if is_chat else _for_stubs)(conversation, cut, index, shown, tokens)
            except Exception:  # the view is whole without it
                logging.getLogger("contextkeel").warning("nothing could be added to a view", exc_info=True)
                addition = {}
            known.put(key, addition, 1 + sum(map(len, addition.values())) // 1000)
        if addition and (message := edited.get(index, conversation.messages[index])):
            edited[index] = format.prefaced(message, addition[0]) if is_chat else format.with_results(message, addition)
            shown += addition.values()
            spare -= sum(map(count, addition.values())) if index < cut.made_at else 0
    return edited


def _name(conversation: Conversation, cut: Cut) -> tuple[str, str]:
    return conversation.target.tenant, conversation.keys[cut.start]


def _passages(conversation: Conversation, start: int, stop: int) -> list[Passage]:
    return find_passages(conversation, find_spans(conversation.stats[:stop], start, conversation.format))


def _matches(conversation: Conversation, cut: Cut, index: int, shown: list[str], spare: int) -> Addition:
    if not (matcher := _matchers.get(name := _name(conversation, cut))):
        matcher = Matcher(_passages(conversation, conversation.head, cut.start))
        _matchers.put(name, matcher, conversation.tokens)
    tokens = min(MOST_FOR_MATCHES, int(MATCHES_SHARE * spare))
    return {0: text} if (text := matcher.beside(conversation.entry(index).text, "\n".join(shown), tokens)) else {}


def _for_stubs(conversation: Conversation, cut: Cut, index: int, shown: list[str], spare: int) -> Addition:
    """A tool may answer a repeated call by pointing to its earlier result, and cannot know that this was cut."""
    addition, tokens = Addition(), int(RESULT_SHARE * spare)
    for stub, identity in _short_repeats(conversation, cut, index):
        earlier = None  # the newest full answer
        for passage in _passages(conversation, conversation.head, index + 1):
            is_answer = passage.index < index and not passage.failed
            if is_answer and passage.call and _identity(passage.call) == identity:
                earlier = earlier if earlier and _stands_for(passage, earlier) else passage
        if not earlier or earlier.index >= cut.start or not _stands_for(stub, earlier):
            continue
        if any(earlier.text in text for text in shown):
            continue
        note = f"{stub.text}\n\n[contextkeel: the same call had a longer result earlier, which was cut."
        if conversation.offers_recall:
            text = f"{note} To read it, recall the handle {earlier.handle}.]"
        else:
            text = f"{note} It follows, and holds only if nothing has changed.]\n{earlier.text}"
        if (size := count(text)) > tokens:
            text = f"{note} If you need it, ask for it in parts or in another way.]"
            size = count(text)
        if size <= tokens:
            addition[stub.position], tokens = text, tokens - size
    return addition


def _short_repeats(conversation: Conversation, cut: Cut, index: int) -> list[tuple[Passage, bytes]]:
    """The message's short results whose call was also made behind the cut. This runs on every turn."""
    stats, start = conversation.stats, index
    while start > cut.start and (not stats[start].call_ids or stats[start - 1].role == "assistant"):
        start -= 1
    results = [p for p in _passages(conversation, start, index + 1) if p.index == index and p.position >= 0]
    short = [(p, _identity(p.call)) for p in results if p.call and len(p.text) <= LONGEST_STUB]
    if not short:
        return []
    if (calls := _calls.get(name := _name(conversation, cut))) is None:
        cut_off = _passages(conversation, conversation.head, cut.start)
        calls = frozenset(_identity(p.call) for p in cut_off if p.call and len(p.text) > LONGEST_STUB)
        _calls.put(name, calls, len(calls) + 10)
    return [(result, identity) for result, identity in short if identity in calls]


def _stands_for(result: Passage, earlier: Passage) -> bool:
    """Far shorter, and with none of its lines, as a fresh answer of the same kind would have."""
    if result.failed or not 0 < FAR_SHORTER * len(result.text) < len(earlier.text):
        return False
    lines = {line for line in map(str.strip, result.text.splitlines()) if len(line) > 8 and line[0] != "<"}
    return lines.isdisjoint(map(str.strip, earlier.text.splitlines()))


def _identity(call: ToolCall) -> bytes:
    arguments = json.dumps(parse_json(call.arguments) or call.arguments, sort_keys=True, default=str)
    return sha256(f"{call.name} {arguments}".encode(errors="replace")).digest()
