"""How tests and benchmarks write and read each wire format. None of this comes from the code under test."""

from dialects.anthropic import Anthropic
from dialects.chat import Chat
from dialects.converse import Converse
from dialects.gemini import Gemini
from dialects.ollama import Ollama
from dialects.responses import Responses

DIALECTS = {
    "chat": Chat(),
    "anthropic": Anthropic(),
    "responses": Responses(),
    "converse": Converse(),
    "gemini": Gemini(),
    "ollama": Ollama(),
}
