"""The cut part of a history as text, in chunks that fit a summariser's window."""

from dataclasses import dataclass

from contextkeel.compaction.passages import Passage
from contextkeel.compaction.record.frame import call_line, defused
from contextkeel.compaction.search import as_written
from contextkeel.compaction.shorten import shorten
from contextkeel.compaction.shorten.data import fair_share
from contextkeel.profiles.counting import count, fitting_prefix

SMALLEST_PASSAGE = 40
PACKING = 0.85


@dataclass(frozen=True)
class Chunk:
    passages: list[Passage]
    passage_tokens: int  # the most that one may take

    def text(self) -> str:
        return "\n".join(_within(passage, self.passage_tokens) for passage in self.passages)


def chunks(passages: list[Passage], tokens: int, most: int) -> list[Chunk]:
    """At most `most` chunks of `tokens`.

    The largest passages are shortened first. Only then do the oldest after the first chunk give way.
    """
    sizes = [count(_as_text(passage, passage.text)) for passage in passages]
    room = int(tokens * most * (PACKING if most > 1 else 1)) - len(sizes)
    cap = min(tokens, max(SMALLEST_PASSAGE, fair_share(sizes, room)))
    packed: list[Chunk] = []
    spare = 0
    for passage, size in zip(passages, sizes, strict=True):
        if (spare := spare - min(size, cap) - 1) < 0:
            packed.append(Chunk([], cap))
            spare = tokens - min(size, cap) - 1
        packed[-1].passages.append(passage)
    return packed if len(packed) <= most else packed[: most > 1] + packed[len(packed) - max(1, most - 1) :]


def _within(passage: Passage, tokens: int) -> str:
    if count(whole := _as_text(passage, passage.text)) <= tokens:
        return whole
    spare = int(PACKING * tokens) - count(_as_text(passage, ""))  # indenting takes some
    return fitting_prefix(_as_text(passage, shorten(passage.text, max(1, spare))), tokens)


def _as_text(passage: Passage, text: str) -> str:
    """Only a speaker starts a line, so a tool's text cannot pose as the user."""
    label = call_line(passage, whole=False) if passage.speaker == "tool" else f"{passage.speaker}:"
    return defused(f"{label} " + "\n ".join(as_written(text).splitlines()))
