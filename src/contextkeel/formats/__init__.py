"""The wire formats, one package each. No code outside knows their field names, URLs or framing."""

import re

from contextkeel.errors import InvalidRequest
from contextkeel.formats.anthropic.clouds import AnthropicOnBedrock, AnthropicOnVertex
from contextkeel.formats.anthropic.format import Anthropic
from contextkeel.formats.base import Format
from contextkeel.formats.chat.format import Chat
from contextkeel.formats.responses.format import Responses
from contextkeel.jsonio import Json

FORMATS: dict[str, Format] = {format.name: format for format in (Chat(), Anthropic(), Responses())}
ROUTED = (*FORMATS.values(), AnthropicOnBedrock(), AnthropicOnVertex())
"""With each other way in which a format is served."""

# Ollama and Cohere, Gemini, Bedrock, Vertex, and plain completions.
_UNSPOKEN_ENDING = re.compile(
    r"(/chat|/api/generate|:(stream)?generateContent|/converse(-stream)?|/invoke(-with-response-stream)?"
    r"|:(stream)?rawPredict|/completions?)/?$",
    re.IGNORECASE,
)

__all__ = ["FORMATS", "ROUTED", "Format", "format_at", "format_of", "unspoken_ending"]


def format_of(request: Json, name: str | None = None) -> Format:
    """The format of that name, or else the one that `request` looks like."""
    if not isinstance(request, dict):
        raise InvalidRequest(f"a request must be a dict with 'messages' or 'input', not {type(request).__name__}")
    if name is None:  # plain user and assistant text is valid in several formats, and so is a Chat view of it
        return next((format for format in FORMATS.values() if format.looks_like(request)), FORMATS["chat"])
    if name not in FORMATS:
        raise InvalidRequest(f"format must be one of {', '.join(FORMATS)}, not {name!r}")
    return FORMATS[name]


def format_at(method: str, path: str) -> Format | None:
    """None for a route that asks no model for a reply, or does so in a format that we do not speak."""
    found = (format for format in ROUTED if format.base_path(path) is not None)
    return next(found, None) if method == "POST" else None


def unspoken_ending(method: str, path: str) -> str | None:
    """What shows a route to be another format's. There are few of these, and none holds a name or a key."""
    found = _UNSPOKEN_ENDING.search(path) if method == "POST" else None
    return found[1].lower() if found else None
