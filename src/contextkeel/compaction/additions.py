"""What a view brings back unasked from behind its cut, beside the message that needs it.

Each addition follows from the cut and the messages up to its own, so every later view has the same one.
"""

import logging
from itertools import zip_longest

from contextkeel.compaction.conversation import Conversation
from contextkeel.compaction.cut import Cut
from contextkeel.compaction.matches import Matcher
from contextkeel.compaction.offer import call_digest
from contextkeel.compaction.passages import Passage, find_passages
from contextkeel.compaction.spans import find_spans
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


def forget_additions() -> None:
    for memo in _additions, _matchers:
        memo.clear()


def with_additions(conversation: Conversation, cut: Cut, edited: dict[int, Json | None]) -> dict[int, Json | None]:
    """`edited` has the messages that the cut changes."""
    stats, format = conversation.stats, conversation.format
    is_chat = not format.tools(conversation.without_talk) and not any(stat.call_ids for stat in stats)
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
    for stub, digest in _short_results(conversation, cut, index):
        earlier = None  # the newest full answer
        for passage in _earlier_answers(conversation, cut, digest, index):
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


def _short_results(conversation: Conversation, cut: Cut, index: int) -> list[tuple[Passage, bytes]]:
    stats, start = conversation.stats, index
    while start > cut.start and (not stats[start].call_ids or stats[start - 1].role == "assistant"):
        start -= 1
    results = [p for p in _passages(conversation, start, index + 1) if p.index == index and p.position >= 0]
    return [(p, call_digest(p.call)) for p in results if p.call and len(p.text) <= LONGEST_STUB]


def _earlier_answers(conversation: Conversation, cut: Cut, digest: bytes, stop: int) -> list[Passage]:
    """To the same call, if one that was cut is long. This runs on every turn, so it reads no other message."""
    stats, places = conversation.stats, list[tuple[int, int]]()
    for asked in [index for index, stat in enumerate(stats[:stop]) if digest in stat.call_digests]:
        for call_id, its_digest in zip_longest(stats[asked].call_ids, stats[asked].call_digests):
            if its_digest == digest:  # a hosted call has no id here, and holds its own result
                answers = (index for index in range(asked, stop) if call_id in stats[index].result_ids)
                places.append((asked, next(answers, asked) if call_id is not None else asked))
    if not any(answered < cut.start and stats[answered].size_bytes > LONGEST_STUB for _, answered in places):
        return []
    passages = (passage for asked, answered in places for passage in _passages(conversation, asked, answered + 1))
    same = [p for p in passages if p.call and not p.pending and call_digest(p.call) == digest]
    was_long = any(p.index < cut.start and len(p.text) > LONGEST_STUB for p in same)
    return [passage for passage in same if was_long and not passage.failed]


def _stands_for(result: Passage, earlier: Passage) -> bool:
    """Far shorter, and with none of its lines, as a fresh answer of the same kind would have."""
    if result.failed or not 0 < FAR_SHORTER * len(result.text) < len(earlier.text):
        return False
    lines = {line for line in map(str.strip, result.text.splitlines()) if len(line) > 8 and line[0] != "<"}
    return lines.isdisjoint(map(str.strip, earlier.text.splitlines()))
