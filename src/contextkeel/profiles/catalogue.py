"""Context windows from the genai-prices catalogue, which is slow to load. A doubtful figure counts as none."""

import re
from collections.abc import Generator
from typing import Any

from contextkeel.effects import Work
from contextkeel.memo import Memo

_SMALLEST_THAT_MATTERS = 3000  # tokens; a smaller request is not worth loading the catalogue for

# Makers whose numbered names keep their window. Others move a name to a larger model, or are run at any size.
_RELIABLE = re.compile(r"(?:gpt-|o|(?:(?:[a-z-]+\.)?anthropic\.)?claude-(?:[a-z]+-)?|gemini-|grok-)\d")
_ON_BEDROCK = re.compile(r"[a-z-]+\.[a-z]")  # as in amazon.nova-pro-v1:0
_INPUT_BY_WINDOW = {400_000: 272_000}  # OpenAI sets the rest aside for the output
_windows: Memo[str, int] = Memo(4096)


def likely_window(model: str, request_tokens: int) -> Generator[Work, int, int | None]:
    if request_tokens < _SMALLEST_THAT_MATTERS or not _RELIABLE.match(model):
        return None
    window = _windows.get(model)
    if window is None:
        window = _windows.put(model, (yield Work(lambda: _look_up(model))))
    return window or None


def _look_up(model: str) -> int:
    window: int = (entry.context_window or 0) if (entry := entry_for(model)) else 0
    return _INPUT_BY_WINDOW.get(window, window)


def entry_for(model: str) -> Any:
    """None for a model that the catalogue does not list."""
    from genai_prices import data_snapshot

    try:
        return data_snapshot.get_snapshot().find_provider_model(
            model, None, "aws" if _ON_BEDROCK.match(model) else None, None
        )[1]
    except LookupError:
        return None
