"""Shorten one oversized result, and say how much is missing."""

from collections.abc import Callable
from contextlib import suppress

from contextkeel.compaction.markers import omitted
from contextkeel.compaction.outlines.embedded import parse_json, to_json
from contextkeel.compaction.shorten.data import Pruner
from contextkeel.compaction.shorten.text import clip, error_lines, readable
from contextkeel.profiles.counting import count, fitting_prefix

MOST_CHARACTERS_PER_TOKEN = 12
MARK_TOKENS = 20


def shorten(text: str, max_tokens: int, handle: str = "") -> str:
    """At most `max_tokens` of `text`, or one mark. `handle` names the original, where the model can recall it."""
    if _fits(text, max_tokens):
        return text
    data = parse_json(text)
    if data is not None:
        if len(text) <= 4 * MOST_CHARACTERS_PER_TOKEN * max_tokens and _fits(whole := _as_text(text), max_tokens):
            return whole
        pruner = Pruner(handle)
        with suppress(RecursionError):
            if found := _largest_that_fits(lambda size: to_json(pruner.prune(data, size)), max_tokens):
                return found
    plain = _as_text(text)
    errors = error_lines(plain)
    return _largest_that_fits(lambda size: clip(plain, errors, size, handle), max_tokens) or omitted(len(text), handle)


def keep_start(text: str, max_tokens: int, handle: str = "") -> str:
    """Like `shorten`, without any parser."""
    start = fitting_prefix(text[: MOST_CHARACTERS_PER_TOKEN * max_tokens], max(1, max_tokens - MARK_TOKENS))
    return text if start == text else f"{start}\n{omitted(len(text) - len(start), handle)}"


def _as_text(text: str) -> str:
    plain = readable(text)
    return "As text:\n" + plain if plain.lstrip().startswith(("{", "[")) else plain  # it must not pass for JSON


def _fits(text: str, max_tokens: int) -> bool:
    return len(text) <= 8 * MOST_CHARACTERS_PER_TOKEN * max_tokens and count(text) <= max_tokens


def _largest_that_fits(render: Callable[[int], str], max_tokens: int) -> str | None:
    """The longest of the renderings, by size in characters, to within a twentieth."""
    low, high, best = 0, MOST_CHARACTERS_PER_TOKEN * max_tokens, None
    size = high
    while high - low > low // 20 + 1:
        if _fits(text := render(size), max_tokens):
            low, best = size, text
        else:
            high = size
        size = (low + high) // 2
    return best
