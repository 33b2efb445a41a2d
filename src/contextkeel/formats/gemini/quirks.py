"""What Gemini refuses in a history that another model wrote, or that a client put together wrongly."""

import re
from collections.abc import Collection
from itertools import groupby

from contextkeel.formats.base import FOREIGN_REASONING
from contextkeel.formats.gemini.contents import call_in, parts_in, result_in
from contextkeel.formats.gemini.fields import drop, get, put
from contextkeel.jsonio import Json

STAND_IN_SIGNATURE = "skip_thought_signature_validator"  # Google's own word for a call that no model signed
_NEEDS_SIGNATURES, _ONE_RESULT_TURN = "needs_signatures", "one_result_turn"
_IGNORES_SIGNATURES = re.compile(r"gemini-[12]\b|gemma")
BY_WORDING = {
    _NEEDS_SIGNATURES: r"missing.{0,40}thought.signature",
    FOREIGN_REASONING: r"thought.signature",
    _ONE_RESULT_TURN: r"number of function response parts",
}


def checks_signatures(model: str) -> bool:
    return not _IGNORES_SIGNATURES.search(model)


def quirks_of_fallback(model: str, same_origin: bool) -> frozenset[str]:
    quirks = {_NEEDS_SIGNATURES} if checks_signatures(model) else set()
    return frozenset(quirks if same_origin else quirks | {FOREIGN_REASONING})


def adapted(history: list[Json], quirks: Collection[str]) -> list[Json]:
    if FOREIGN_REASONING in quirks:
        history = [kept for message in history if (kept := _without_reasoning(message))]
    if _NEEDS_SIGNATURES in quirks:
        history = [message for _, turn in groupby(history, lambda m: m.get("role")) for message in _signed(list(turn))]
    return _with_results_together(history) if _ONE_RESULT_TURN in quirks else history


def _without_reasoning(message: Json) -> Json | None:
    parts = [_unsigned(part) for part in parts_in(message) if call_in(part) or not part.get("thought")]
    if parts == parts_in(message):
        return message
    parts = [part for part in parts if any(part.values())]
    return {**message, "parts": parts} if parts else None


def _unsigned(part: Json) -> Json:
    if call_in(part) and get(part, "thoughtSignature"):
        return put(part, "thoughtSignature", STAND_IN_SIGNATURE)
    return drop(part, "thoughtSignature")


def _signed(turn: list[Json]) -> list[Json]:
    """Only the first call of a reply needs a signature."""
    first = next((part for message in turn for part in parts_in(message) if call_in(part)), None)
    if first is None or get(first, "thoughtSignature"):
        return turn
    signed = put(first, "thoughtSignature", STAND_IN_SIGNATURE)
    return [{**message, "parts": [signed if part is first else part for part in parts_in(message)]} for message in turn]


def _with_results_together(history: list[Json]) -> list[Json]:
    together = list[Json]()
    for has_results, run in groupby(history, lambda message: any(map(result_in, parts_in(message)))):
        messages = list(run)
        together += [{**messages[0], "parts": [p for m in messages for p in parts_in(m)]}] if has_results else messages
    return together
