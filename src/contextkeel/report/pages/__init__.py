"""Self-contained pages. A log's text travels as JSON, and the scripts only ever insert it as text."""

import base64
import hashlib
import json
from importlib.resources import files
from itertools import accumulate
from string import Template

from contextkeel.jsonio import Json
from contextkeel.report.inspection import LAYER_LABELS, costliest, top_sources, window_verdict
from contextkeel.report.turns import spread

MOST_CONVERSATIONS, MOST_POINTS, MOST_SOURCES, MOST_FAULTS = 30, 240, 20, 100


def inspection_page(inspection: Json) -> bytes:
    data = {
        **inspection,
        "layers": LAYER_LABELS,
        "sources": top_sources(inspection, MOST_SOURCES),
        "faults": inspection["faults"][:MOST_FAULTS],
        "all_faults": len(inspection["faults"]),
        "conversations": [
            _thinned(each, inspection["largest_results"]) for each in costliest(inspection, MOST_CONVERSATIONS)
        ],
    }
    return _page("inspect", "Where the tokens go", data)


def comparison_page(findings: Json, summary: str, exhibits: list[Json]) -> bytes:
    return _page("compare", "What each strategy keeps", {**findings, "summary": summary, "exhibits": exhibits})


def trace_page(data: Json) -> bytes:
    return _page("trace", "What the model saw", data)


def _thinned(conversation: Json, results: list[Json]) -> Json:
    results_sent_at = [result["turn"] for result in results if result["conversation"] == conversation["name"]]
    turns = conversation["turns"]
    spent, spent_cached = (accumulate([turn[name] for turn in turns]) for name in ("cost", "cost_cached"))
    totals = zip(turns, spent, spent_cached, strict=True)
    # A jump needs the turn before it as well, or it would be drawn as a slope.
    kept = {*spread(range(1, len(turns) + 1), MOST_POINTS), conversation["window_hit_at"], *results_sent_at}
    kept |= {jump["turn"] - back for jump in conversation["jumps"] for back in (0, 1)}
    points = [{**turn, "spent": a, "spent_cached": b} for turn, a, b in totals if turn["turn"] in kept]
    return {
        **conversation,
        "model": conversation["model"][:80],
        "cache_misses": sum(turn["missed_cache"] for turn in turns),
        "verdict": window_verdict(conversation),
        "turns": points,
    }


def _page(name: str, title: str, data: Json) -> bytes:
    script = _asset("common.js") + _asset(f"{name}.js")
    page = Template(_asset("page.html")).substitute(
        title=title,
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=json.dumps(data, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c"),
    )
    return page.encode(errors="backslashreplace")


def _asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")
