"""The findings of `inspect` as plain data, from which the terminal, the JSON and the page are all drawn."""

from collections.abc import Iterable

from contextkeel.jsonio import Json
from contextkeel.report.growth import LAYERS, Contributor, Course, Growth, Jump
from contextkeel.report.log import Caveats, Log
from contextkeel.report.prices import Price, Pricing, pricing_for
from contextkeel.report.turns import CACHE_LIFETIME_S, Turn

FORMAT = 1
_LABELS = ("system prompt", "tool schemas", "user", "assistant", "tool results", "billed, but not in the log")
LAYER_LABELS = dict(zip(LAYERS, _LABELS, strict=True))
COUNTING_NOTE = "Tokens are counted with o200k_base; another vendor's count will differ."
_BEST_CACHING_NOTE = (
    "Caching is priced at its best: each request finds the one before it in the cache. "
    "Providers do not cache short requests, and forget after a pause."
)
_SUMMED = ("input_tokens", "output_tokens", "cost", "cost_cached")


def inspect_logs(
    logs: Iterable[Log],
    *,
    model: str | None = None,
    window: int | None = None,
    price: Price | None = None,
    caveats: Caveats | None = None,
) -> Json:
    growth = Growth(model=model, window=window)
    for log in logs:
        growth.add(log)
    turns = [turn for course in growth.courses for turn in course.turns]
    models = (model or turn.logged.model or course.model for course in growth.courses for turn in course.turns)
    pricing = pricing_for(models, price)
    conversations = [_conversation(course, pricing, model) for course in growth.courses]
    return {
        "format": FORMAT,
        "unit": pricing.unit,
        "totals": {
            "conversations": len(conversations),
            "turns": len(turns),
            **_sums(conversations),
            "hit_window": sum(each["window_hit_at"] is not None for each in conversations),
        },
        "sources": _sources(growth),
        "largest_results": [result._asdict() for result in growth.largest],
        "faults": [{"conversation": each.name, **fault._asdict()} for each in growth.courses for fault in each.faults],
        "warnings": caveats.lines() if caveats else [],
        "notes": [pricing.basis, caching_note(turns), _counting_note(turns), *merging_notes(growth.merged_requests)],
        "conversations": conversations,
    }


def caching_note(turns: list[Turn]) -> str:
    cold = f" Turns that missed the cache: {sum(turn.is_cold for turn in turns):,}."
    if any(turn.logged.usage and turn.logged.usage.cached is not None for turn in turns):
        return "Caching follows the log's own figures." + cold
    if any(turn.logged.at for turn in turns):
        return f"Caching follows the log's times: we take a cache to last {CACHE_LIFETIME_S // 60} minutes." + cold
    return _BEST_CACHING_NOTE


def _counting_note(turns: list[Turn]) -> str:
    if not (stated := sum(turn.logged.usage is not None for turn in turns)):
        return COUNTING_NOTE
    return (
        f"Tokens are the log's own figures in {stated:,} of {len(turns):,} turns. The rest, and the split by source, "
        'are counted with o200k_base, so "not in the log" also holds what another vendor counts differently.'
    )


def merging_notes(requests: int) -> list[str]:
    return [f"Logged requests that are the start of another, and count as its turns: {requests:,}."] if requests else []


def costliest(inspection: Json, most: int) -> list[Json]:
    return sorted(inspection["conversations"], key=lambda each: -each["cost"])[:most]


def top_sources(inspection: Json, most: int) -> list[Json]:
    """The largest sources, and one row for all the others."""
    sources: list[Json] = inspection["sources"]
    if len(sources) <= most:
        return sources
    rest = sources[most - 1 :]
    sums = {name: sum(source[name] for source in rest) for name in ("tokens", "sent_tokens")}
    share = sums["sent_tokens"] / inspection["totals"]["input_tokens"]
    return [*sources[: most - 1], {"layer": "other", "label": f"{len(rest):,} others", **sums, "share": share}]


def window_verdict(conversation: Json) -> str:
    window, hit, due = conversation["window"], conversation["window_hit_at"], conversation["window_due_at"]
    if not window:
        return "The model's window is not known. Give --window to see when it is hit."
    if hit:
        return f"The window of {window:,} tokens is hit at turn {hit:,}."
    outlook = f" At this rate it would be near turn {due:,}." if due else ""
    return f"The window of {window:,} tokens is not hit.{outlook}"


def _conversation(course: Course, pricing: Pricing, model: str | None) -> Json:
    turns = [
        _turn(turn, layers, pricing.prices[model or turn.logged.model or course.model])
        for turn, layers in zip(course.turns, course.layers, strict=True)
    ]
    facts = ("name", "model", "format", "window", "window_hit_at", "window_due_at")
    jumps = list(map(_jump, course.jumps))
    return {**{name: getattr(course, name) for name in facts}, **_sums(turns), "jumps": jumps, "turns": turns}


def _turn(turn: Turn, layers: tuple[int, ...], price: Price) -> Json:
    return {
        "turn": turn.number,
        "messages": turn.sent,
        "input_tokens": turn.billed.input,
        "cached_tokens": turn.billed.cached,
        "output_tokens": turn.billed.output,
        "missed_cache": turn.is_cold,
        "cost": round(price.without_caching(turn.billed), 9),
        "cost_cached": round(price.with_caching(turn.billed), 9),
        "layers": dict(zip(LAYERS, layers, strict=True)),
    }


def _jump(jump: Jump) -> Json:
    source = jump.source
    cause = f"a result of {source.tool}" if source.tool else f"the {source.layer}'s message"
    figures = {name: getattr(jump, name) for name in ("turn", "growth", "tokens", "message", "preview")}
    return {**figures, "cause": "something that is not in the log" if jump.message is None else cause}


def _label(source: Contributor) -> str:
    return f"results of {source.tool}" if source.tool else LAYER_LABELS[source.layer]


def _sums(rows: list[Json]) -> Json:
    return {name: round(sum(row[name] for row in rows), 9) for name in _SUMMED}


def _sources(growth: Growth) -> list[Json]:
    total = growth.sent.total()
    return [
        {
            "layer": source.layer,
            "tool": source.tool or None,
            "label": _label(source),
            "tokens": growth.held[source],
            "sent_tokens": sent,
            "share": round(sent / total, 6),
        }
        for source, sent in growth.sent.most_common()
        if growth.held[source]
    ]
