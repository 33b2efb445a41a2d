"""Conversations and turns, with what was done for each and what it cost."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime

from contextkeel.events import Event
from contextkeel.jsonio import Json
from contextkeel.report.prices import Charge, Price, Pricing, pricing_for
from contextkeel.traces import TracedConversation, TracedTurn

FORMAT = 1
COUNTED = {"cut": "cuts", "notes": "notes", "recall": "recalls", "retry": "retries", "fallback": "fallbacks"}
_SUMMED = (*COUNTED.values(), "input_tokens", "cached_tokens", "output_tokens", "cost")
_COST_NOTE = "Tokens and cost are for all of a turn's calls. Input that was not cached is priced as a cache write."
_ESTIMATE_NOTE = "Where a provider reported no usage, the input is our estimate, and the output is not counted."
_MASK_NOTE = "Some requests held a key, which the trace has replaced with asterisks."


def summarise(conversations: Sequence[TracedConversation], price: Price | None) -> Json:
    turns = [turn for conversation in conversations for turn in conversation.turns]
    usage = [event for turn in turns for event in usage_of(turn)]
    pricing = pricing_for([event.model for event in usage], price)
    described = [_conversation(conversation, pricing) for conversation in conversations]
    notes = [pricing.basis.replace("--model or ", ""), _COST_NOTE] if usage else []
    notes += [_ESTIMATE_NOTE] * any(event.data["estimated"] for event in usage)
    notes += [_MASK_NOTE] * any(each.is_masked for turn in turns for each in (turn, *turn.calls))
    return {
        "format": FORMAT,
        "unit": pricing.unit,
        "totals": {"conversations": len(conversations), "turns": len(turns), **_sums(described)},
        "remarks": notes,
        "conversations": described,
    }


def usage_of(turn: TracedTurn) -> list[Event]:
    return [event for event in turn.events if event.kind == "usage"]


def _conversation(conversation: TracedConversation, pricing: Pricing) -> Json:
    turns, last = (
        [_turn(number, turn, pricing) for number, turn in enumerate(conversation.turns, 1)],
        conversation.turns[-1],
    )
    facts = {"tenant": conversation.tenant, "model": last.model, "format": last.format}
    return {"conversation": conversation.number, **facts, **_sums(turns), "turns": turns}


def _turn(number: int, turn: TracedTurn, pricing: Pricing) -> Json:
    kinds = Counter(event.kind for event in turn.events)
    charges = [
        (event.model, Charge(*(event.data[name] or 0 for name in ("input_tokens", "cached_tokens", "output_tokens"))))
        for event in usage_of(turn)
    ]
    return {
        "turn": number,
        "time": datetime.fromtimestamp(turn.time).astimezone().isoformat(timespec="seconds"),
        "seconds": turn.seconds and round(turn.seconds, 3),
        "http_status": turn.status,
        "messages": turn.messages,
        **{name: kinds[kind] for kind, name in COUNTED.items()},
        "input_tokens": sum(charge.input for _, charge in charges),
        "cached_tokens": sum(charge.cached for _, charge in charges),
        "output_tokens": sum(charge.output for _, charge in charges),
        "cost": round(sum(pricing.prices[model].with_caching(charge) for model, charge in charges), 9),
        "happened": _happened(turn),
        "calls": [
            {"purpose": call.purpose, "url": call.url, "http_status": call.status, "masked": call.is_masked}
            for call in turn.calls
        ],
        "events": [{"kind": event.kind, "model": event.model, **event.data} for event in turn.events],
    }


def _happened(turn: TracedTurn) -> list[str]:
    said = Counter(_in_words(event) for event in turn.events if event.kind != "usage")
    if turn.seconds is None:
        said["no end was recorded"] = 1
    elif turn.status is None and not turn.was_answered:
        said["no reply"] = 1
    return [words + f" ×{times}" * (times > 1) for words, times in said.items()]


def _in_words(event: Event) -> str:
    if event.kind == "cut":
        return f"cut {event.data['tokens_before']:,} → {event.data['tokens_after']:,} tokens"
    cause = event.data.get("cause") or event.data.get("reason")
    return (
        event.kind.replace("_", " ") + f" to {event.model}" * (event.kind == "fallback") + f" ({cause})" * bool(cause)
    )


def _sums(rows: list[Json]) -> Json:
    return {name: round(sum(row[name] for row in rows), 9) for name in _SUMMED}
