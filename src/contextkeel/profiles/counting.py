"""Token counts by the o200k vocabulary: offline, and never raising."""

import sys
from collections.abc import Sequence

import toktok

from contextkeel.formats.entry import Entry

MESSAGE_TOKENS, CALL_TOKENS, REPLY_TOKENS = 4, 3, 3
_VOCABULARY = "o200k_base"


def count(text: str) -> int:
    try:
        # This also gives the whole count, without the 40 µs that `batch_count` takes to start.
        return int(toktok.truncate(text, sys.maxsize, _VOCABULARY)[1])
    except UnicodeEncodeError:  # a lone surrogate
        return count(text.encode(errors="replace").decode())


def load_vocabulary() -> None:
    """Call at set-up: loading stops every thread and task for a third of a second."""
    count("")


def count_each(texts: Sequence[str]) -> list[int]:
    return list(map(count, texts))


def fitting_prefix(text: str, tokens: int) -> str:
    """The start of `text`, up to `tokens` but at least one character."""
    prefix, _ = toktok.truncate(text.encode(errors="replace").decode(), tokens, _VOCABULARY)
    return text[: max(1, len(prefix))]


def count_entry(entry: Entry) -> tuple[int, int]:
    """The tokens of a message, and how many of those are only an estimate of what the provider bills."""
    calls = [*entry.calls, *(call for call, _ in entry.hosted)]
    results = [*entry.results, *(result for _, result in entry.hosted)]
    texts = [entry.unquoted, entry.text, *(result.text for result in results)]
    for call in calls:
        texts += call.name, call.arguments
    counts = count_each(texts)
    guessed = entry.sealed_tokens + entry.turn_tokens + sum(media.tokens for media in entry.media)
    frames = MESSAGE_TOKENS * max(1, len(entry.results)) + CALL_TOKENS * len(calls)
    doubtful = count(entry.doubtful_text) if entry.doubtful_text else 0
    return frames + sum(counts) + guessed, counts[0] + guessed + doubtful
