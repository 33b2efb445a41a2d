"""Context windows from the genai-prices catalogue, which is slow to load. A doubtful figure counts as none."""

import re
from collections.abc import Generator

from contextkeel.effects import Work
from contextkeel.memo import Memo

_SMALLEST_THAT_MATTERS = 3000  # tokens; a smaller request is not worth loading the catalogue for

# Makers whose numbered names keep their window. Others move a name to a larger model, or are run at any size.
_RELIABLE = re.compile(r"(?:gpt-|o|claude-(?:[a-z]+-)?|gemini-|grok-)\d")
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
    from genai_prices import data_snapshot

    try:
        _, entry = data_snapshot.get_snapshot().find_provider_model(model, None, None, None)
    except LookupError:
        return 0
    return _INPUT_BY_WINDOW.get(entry.context_window or 0, entry.context_window or 0)
