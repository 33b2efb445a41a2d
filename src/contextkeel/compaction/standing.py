"""What the agent must go on obeying: the current request, the task under way, and what its client put beside them.

No client's tags are named here. A client's text is told from the user's by where it stands and how it recurs.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby

from contextkeel.compaction import pieces
from contextkeel.compaction.conversation import Conversation
from contextkeel.compaction.passages import Origin, Passage
from contextkeel.compaction.versions import replacements, without_numbers

SHORTEST_GUIDANCE = 300  # characters; people also send two short messages in a row
MUCH_LONGER = 2
_ORIGINS: dict[pieces.Form, Origin] = {"plain": "speaker", "tagged": "client", "file": "file"}


@dataclass
class Standing:
    """Each list has the most wanted first, and only the newest version of anything."""

    passages: list[Passage]  # the whole history, with the user's messages in pieces
    request: list[Passage] = field(default_factory=list)
    beside_request: list[Passage] = field(default_factory=list)  # in the same message
    guidance: list[Passage] = field(default_factory=list)  # what the client opened the conversation with
    task: list[Passage] = field(default_factory=list)
    reminders: list[Passage] = field(default_factory=list)  # all else from the client, and system messages
    files: list[Passage] = field(default_factory=list)
    replaced: dict[Passage, Passage] = field(default_factory=dict)


@dataclass
class _Turn:
    """All that stands in the user's or the system's role between two of the agent's actions."""

    passages: list[Passage]
    interrupts: bool  # it follows a tool's result, so the agent was not waiting for it


def find_standing(conversation: Conversation, whole_messages: list[Passage], is_plain: bool) -> Standing:
    if is_plain:
        return Standing(whole_messages, request=[p for p in whole_messages if p.speaker == "user"][-1:])
    found = Standing([piece for passage in whole_messages for piece in _in_pieces(conversation, passage)])
    turns = list(_turns(found.passages))
    spoken = [passage for turn in turns for passage in turn.passages]
    tagged = {passage for passage in spoken if passage.origin == "client"}
    _tell_apart(turns)
    found.replaced = replacements([p for p in spoken if p.index not in conversation.pinned])

    typed = [p for p in spoken if p.speaker == "user" and p.origin == "speaker"]
    last = (typed or [p for p in spoken if p.speaker == "user"])[-1:]
    message = [p for p in spoken if last and p.index == last[0].index]
    found.request = [p for p in message if p not in tagged or p in last]
    found.beside_request = [p for p in message if p not in found.request and p not in found.replaced]

    first_with_guidance = next((t for t in turns if not t.interrupts and any(map(_is_injected, t.passages))), None)
    opening = [p for turn in (*turns[:1], first_with_guidance) if turn for p in turn.passages if p.origin == "client"]
    found.guidance = list(dict.fromkeys(found.replaced.get(passage, passage) for passage in opening))
    found.guidance.sort(key=lambda passage: passage.speaker == "system")
    found.task = _task_under_way(
        [p for p in typed if p not in found.replaced], {p for t in turns if t.interrupts for p in t.passages}
    )

    placed = {*found.request, *found.beside_request, *found.guidance, *found.replaced}
    for _, turn in sorted(enumerate(turns), key=lambda pair: (pair[1].interrupts, -pair[0])):
        found.reminders += [p for p in turn.passages if p.origin == "client" and p not in placed]
    found.reminders.sort(key=lambda passage: passage.speaker != "system")
    found.files = [p for p in reversed(spoken) if p.origin == "file" and p not in placed]
    return found


def _in_pieces(conversation: Conversation, passage: Passage) -> list[Passage]:
    if passage.speaker == "system":
        passage.origin = "client"
    if passage.speaker != "user" or passage.index in conversation.pinned:
        return [passage]
    blocks = conversation.format.text_blocks(conversation.messages[passage.index])
    found = [piece for block in blocks for piece in pieces.split(block)]
    if len(found) < 2 and all(piece.form == "plain" for piece in found):
        return [passage]
    split = [replace(passage, text=text, origin=_ORIGINS[form], has_media=False) for text, form in found]
    if passage.has_media:
        carrier = next((piece for piece in reversed(split) if piece.origin == "speaker"), split[-1])
        carrier.has_media = True
        carrier.text += "".join(f" [{media.label}]" for media in conversation.entry(passage.index).media)
    return [piece for piece in split if piece.text.strip()] or [passage]


def _turns(passages: list[Passage]) -> Iterator[_Turn]:
    previous = None
    for is_spoken, run in groupby(passages, key=lambda passage: passage.speaker in ("user", "system")):
        group = list(run)
        if is_spoken:
            yield _Turn(group, interrupts=bool(previous and previous.speaker == "tool" and previous.position >= 0))
        previous = group[-1]


def _tell_apart(turns: list[_Turn]) -> None:
    """A user types one message and then waits, and does not repeat the same words while the agent works."""
    unasked = Counter(without_numbers(p.text) for turn in turns if turn.interrupts for p in turn.passages)
    repeats = Counter(without_numbers(p.text) for turn in turns if len(turn.passages) > 1 for p in turn.passages)
    for turn in turns:
        users = [passage for passage in turn.passages if passage.speaker == "user"]
        typed = [passage for passage in users if passage.origin == "speaker"]
        for passage in typed:
            form = without_numbers(passage.text)
            if (turn.interrupts and unasked[form] > 2) or (len(typed) > 1 and repeats[form] > 2):
                passage.origin = "client"
        typed = [passage for passage in typed if passage.origin == "speaker"]
        for passage in typed[:-1]:
            if len(passage.text) >= SHORTEST_GUIDANCE:
                passage.origin = "client"
        if not (typed or turn.interrupts) and (asking := [p for p in users if p.origin == "client"]):
            # Some clients wrap the user's words too. Of several elements, theirs is the one that does not recur.
            min(reversed(asking), key=lambda passage: repeats[without_numbers(passage.text)]).origin = "speaker"


def _is_injected(passage: Passage) -> bool:
    return passage.speaker == "user" and passage.origin == "client"


def _task_under_way(typed: list[Passage], interruptions: set[Passage]) -> list[Passage]:
    """Each message that is much longer than all after it. "Go on" or "yes, and add tests" does not replace a task.

    Nor does what arrives while the agent works, such as the text of a skill.
    """
    task, longest = list[Passage](), 0
    for _, run in groupby(reversed(typed), key=lambda passage: passage.index):
        message = list(run)
        size = sum(len(passage.text.encode(errors="replace")) for passage in message)
        task += message if size > MUCH_LONGER * longest and not (task and message[0] in interruptions) else []
        longest = longest if message[0] in interruptions else max(longest, size)
    return task
