"""What a simulated provider demands of a request."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

FormatName = Literal["chat", "anthropic", "responses", "converse", "gemini", "ollama"]


@dataclass(kw_only=True, eq=False)
class Rules:
    window: int | Mapping[str, int] | None = None
    """One window, or one for each model. A model that is not listed has no limit."""
    cap_counts: bool = True
    """Whether input plus the output cap must fit the window."""
    token_ratio: float = 1.0
    prefill: bool = False
    check_signatures: bool = True
    user_first: bool = False
    """As Bedrock and many chat templates demand."""
    paired_calls: bool = False
    """Whether Ollama, too, demands a result for each call and a call for each result."""

    # Variants of Chat Completions.
    single_system: bool = False
    alternate: bool = False
    developer_role: bool = True
    empty_arrays: bool = False
    require_reasoning_content: bool = False
    require_thought_signatures: bool = False
    refuse_foreign_fields: bool = False
    truncate_silently: bool = False

    def window_of(self, model: str) -> int | None:
        return self.window.get(model) if isinstance(self.window, Mapping) else self.window
