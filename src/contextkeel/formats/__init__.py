"""The wire formats, one package each. No code outside knows their field names, URLs or framing."""

import re

from contextkeel.errors import InvalidRequest
from contextkeel.formats.anthropic.clouds import AnthropicOnBedrock, AnthropicOnVertex
from contextkeel.formats.anthropic.format import Anthropic
from contextkeel.formats.base import Format
from contextkeel.formats.chat.format import Chat
from contextkeel.formats.converse.format import Converse
from contextkeel.formats.gemini.format import Gemini
from contextkeel.formats.ollama.format import Ollama
from contextkeel.formats.responses.format import Responses
from contextkeel.jsonio import Json

FORMATS: dict[str, Format] = {
    format.name: format for format in (Chat(), Converse(), Anthropic(), Responses(), Gemini(), Ollama())
}
ROUTED = (*FORMATS.values(), AnthropicOnBedrock(), AnthropicOnVertex())
"""With each other way in which a format is served."""
_MOST_DISTINCT_FIRST = sorted(FORMATS.values(), key=lambda format: format.name != "ollama")  # it has Chat's signs too

# Cohere, Ollama's /api/generate, Google's Code Assist, Bedrock, Vertex, and plain completions.
_UNSPOKEN_ENDING = re.compile(
    r"(/chat|/api/generate|:(stream)?generateContent|/invoke(-with-response-stream)?"
    r"|:(stream)?rawPredict|/completions?|/interactions)/?$",
    re.IGNORECASE,
)
# Whatever the route, a user's turn shows a conversation. These routes take one, yet ask for no reply.
_USERS_TURN = re.compile(rb'"role"\s*:\s*"(?:user|human|USER)"')
_NO_REPLY = re.compile(
    r"(?i)token|compact|cachedContents|conversations|/files|upload|eval|tuning|embed|moderat|template"
)

__all__ = ["FORMATS", "ROUTED", "Format", "format_at", "format_of", "unspoken_ending"]


def format_of(request: Json, name: str | None = None) -> Format:
    """The format of that name, or else the one that `request` looks like."""
    if not isinstance(request, dict):
        raise InvalidRequest(
            f"a request must be a dict with 'messages', 'input' or 'contents', not {type(request).__name__}"
        )
    if name is None:  # plain user and assistant text is valid in several formats, and so is a Chat view of it
        return next((format for format in _MOST_DISTINCT_FIRST if format.looks_like(request)), FORMATS["chat"])
    if name not in FORMATS:
        raise InvalidRequest(f"format must be one of {', '.join(FORMATS)}, not {name!r}")
    return FORMATS[name]


def format_at(method: str, path: str) -> Format | None:
    """None for a route that asks no model for a reply, or does so in a format that we do not speak."""
    found = (format for format in ROUTED if format.base_path(path) is not None)
    return next(found, None) if method == "POST" else None


def unspoken_ending(method: str, path: str, body: bytes) -> str | None:
    """The end of a route that asks for a reply in another format. It holds no id or key. `body` may be a piece."""
    if method != "POST":
        return None
    if found := _UNSPOKEN_ENDING.search(path):
        return found[1].lower()
    if _NO_REPLY.search(path) or not _USERS_TURN.search(body):
        return None
    word = re.search(r"[/:][A-Za-z_-]{1,24}(?:_v\d)?$", path)
    return word[0] if word else "/…"
