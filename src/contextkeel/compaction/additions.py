"""What a view brings back unasked from behind its cut, beside the message that needs it.

Each addition follows from the cut and the messages up to its own, so every later view has the same one.
"""

import json
from functools import cached_property
from hashlib import sha256

from contextkeel.compaction.conversation import Conversation
from contextkeel.compaction.cut import Cut
from contextkeel.compaction.matches import Matcher
from contextkeel.compaction.outlines.embedded import parse_json
from contextkeel.compaction.passages import Passage, find_passages
from contextkeel.compaction.recall import is_offered
from contextkeel.compaction.spans import find_spans
from contextkeel.formats.entry import ToolCall
from contextkeel.jsonio import Json
from contextkeel.memo import Memo
from contextkeel.profiles.counting import count

REMEMBERED_TOKENS = 4_000_000
MATCHES_SHARE, MOST_FOR_MATCHES = 0.35, 500  # of the room that the cut left, and in tokens
RESULT_SHARE = 0.9
LONGEST_STUB = 120  # tokens
FAR_SHORTER = 5  # times

Addition = dict[int, str]
"""By a result's position, its new text. For a user's message, the text that goes before it, at 0."""


class _Behind:
    """All that is known of what one cut took."""

    def __init__(self, cut_off: list[Passage]) -> None:
        self._cut_off = cut_off
        self.additions: Memo[tuple[str, int], Addition] = Memo(10_000)

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self._cut_off)

    @cached_property
    def results(self) -> dict[bytes, Passage]:
        """The newest full answer to each call."""
        found: dict[bytes, Passage] = {}
        for passage in self._cut_off:
            if passage.call and not passage.failed:
                earlier = found.get(key := _identity(passage.call))
                found[key] = earlier if earlier and _stands_for(passage, earlier) else passage
        return found


_known: Memo[tuple[object, ...], _Behind] = Memo(REMEMBERED_TOKENS)


def forget_additions() -> None:
    _known.clear()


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
    offers_recall, edited, shown = is_offered(conversation), dict(edited), [cut.record]
    behind = _behind(conversation, cut, (is_chat, offers_recall))
    spare = cut.spare
    for index in wanting:
        tokens = spare if index < cut.made_at else cut.spare  # what the cut itself held must fit together
        if (addition := behind.additions.get(key := (conversation.keys[index + 1], tokens))) is None:
            if is_chat:
                room = min(MOST_FOR_MATCHES, int(MATCHES_SHARE * tokens))
                text = behind.matcher.beside(conversation.entry(index).text, "\n".join(shown), room)
                addition = {0: text} if text else {}
            else:
                addition = _for_stubs(conversation, cut, behind, index, shown, int(RESULT_SHARE * tokens))
            behind.additions.put(key, addition, 1 + sum(map(len, addition.values())) // 100)
        if addition and (message := edited.get(index, conversation.messages[index])):
            edited[index] = format.prefaced(message, addition[0]) if is_chat else format.with_results(message, addition)
            shown += addition.values()
            spare -= sum(map(count, addition.values())) if index < cut.made_at else 0
    return edited


def _behind(conversation: Conversation, cut: Cut, kind: object) -> _Behind:
    key = conversation.target.tenant, conversation.keys[cut.start], cut.record, cut.made_at, cut.spare, kind
    if behind := _known.get(key):
        return behind
    stats = conversation.stats[: cut.start]
    cut_off = find_passages(conversation, find_spans(stats, conversation.head, conversation.format))
    return _known.put(key, _Behind(cut_off), sum(stat.tokens for stat in stats) + 1000)


def _for_stubs(
    conversation: Conversation, cut: Cut, behind: _Behind, index: int, shown: list[str], tokens: int
) -> Addition:
    """A tool may answer a repeated call by pointing to its earlier result, and cannot know that this was cut."""
    stats, addition = conversation.stats, Addition()
    if len(stats[index].result_ids) == 1 and stats[index].tokens > 4 * LONGEST_STUB and not stats[index].from_user:
        return addition
    kept = find_passages(conversation, find_spans(stats[: index + 1], cut.start, conversation.format))
    for stub in kept:
        if stub.index != index or stub.position < 0 or not stub.call:
            continue
        earlier = behind.results.get(identity := _identity(stub.call))
        if not earlier or not _stands_for(stub, earlier) or any(earlier.text in text for text in shown):
            continue
        answers = (p for p in kept if p.index < index and p.call and not (p.failed or _stands_for(p, earlier)))
        if any(p.call and _identity(p.call) == identity for p in answers):
            continue  # the view has a newer full answer
        note = f"{stub.text}\n\n[contextkeel: the same call had a longer result earlier, which was cut."
        if is_offered(conversation):
            text = f"{note} To read it, recall the handle {earlier.handle}.]"
        else:
            text = f"{note} It follows, and holds only if nothing has changed.]\n{earlier.text}"
        if (size := count(text)) > tokens:
            text = f"{note} If you need it, ask for it in parts or in another way.]"
            size = count(text)
        if size <= tokens:
            addition[stub.position], tokens = text, tokens - size
    return addition


def _stands_for(result: Passage, earlier: Passage) -> bool:
    """Far shorter, and with none of its lines, as a fresh answer of the same kind would have."""
    if result.failed or not 0 < FAR_SHORTER * len(result.text) < len(earlier.text):
        return False
    lines = {line for line in map(str.strip, result.text.splitlines()) if len(line) > 8 and line[0] != "<"}
    return count(result.text) <= LONGEST_STUB and lines.isdisjoint(map(str.strip, earlier.text.splitlines()))


def _identity(call: ToolCall) -> bytes:
    arguments = json.dumps(parse_json(call.arguments) or call.arguments, sort_keys=True, default=str)
    return sha256(f"{call.name} {arguments}".encode(errors="replace")).digest()
