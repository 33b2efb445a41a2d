"""`contextkeel fit`: what would be sent for a request."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from contextkeel.cli.options import File, FormatOption
from contextkeel.cli.output import check_target, json_bytes, one_line, silence_events, write_atomically, write_out

if TYPE_CHECKING:
    from contextkeel.compaction.fitted import Report
    from contextkeel.jsonio import Json
    from contextkeel.report.logs import Log

_LABELS = {
    "system": "system prompt",
    "tools": "tool schemas",
    "record": "record of the cut",
    "user": "user",
    "assistant": "assistant",
    "tool_results": "tool results",
    "framing": "framing",
}


def fit(
    file: File,
    budget: Annotated[int | None, typer.Option(help="The most input tokens to send.")] = None,
    window: Annotated[int | None, typer.Option(help="The model's window; else from the catalogue.")] = None,
    strategy: Annotated[str, typer.Option(help="record, truncate, anchor, score or summary.")] = "record",
    format: FormatOption = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="PATH", help="Write the JSON here.")] = None,
) -> None:
    """Print a request as it would be sent, and what was cut."""
    from contextkeel.keel import Keel
    from contextkeel.report.faults import unknown_roles
    from contextkeel.report.logs import Caveats, read_logs

    silence_events()
    check_target(output, [file])
    keel = Keel(budget=budget, window=window, strategy=strategy)
    logs = list(read_logs(file, format, caveats := Caveats()))
    values, lines = [], []
    for log in logs:
        with log.named_in_errors():
            fitted = keel.fit(log.request, format=log.format.name)
        values.append(_in_own_shape(log, fitted.request))
        headline = _headline(fitted.report)
        lines += [f"{one_line(log.name)}: {headline}"] if logs[1:] else [headline, *_sources(fitted.report)]
        lines += (one_line(fault.text) for fault in unknown_roles(log))
    data = _serialised(values, logs[0])
    if output:
        write_atomically(output, data)
    else:
        write_out(data)
    typer.echo("\n".join([*lines, *map(one_line, caveats.lines())]), err=True)


def _in_own_shape(log: "Log", request: "Json") -> object:
    from contextkeel.report.readers import batches

    if log.batch_row:
        return batches.with_request(log.batch_row, request)
    return log.format.history(request) if log.is_bare else request


def _serialised(values: list[object], first: "Log") -> bytes:
    if first.layout == "document" and not values[1:]:
        return json_bytes(values[0])
    if first.layout == "array":
        return json_bytes(values)
    lines = values[0] if first.layout == "message lines" and isinstance(values[0], list) and not values[1:] else values
    return b"".join(json_bytes(line, None) for line in lines)


def _headline(report: "Report") -> str:
    if report.budget is None:
        outcome = f"{report.tokens_after:,} tokens, not cut: no limit is known. Give --budget or --window."
    elif report.cut:
        outcome = (
            f"Cut from {report.tokens_before:,} to {report.tokens_after:,} tokens (budget {report.budget:,}). "
            f"Messages cut: {report.messages_cut:,}. Results shortened: {report.results_shortened:,}."
        )
    else:
        outcome = f"{report.tokens_after:,} tokens (budget {report.budget:,}). Nothing was cut."
    return outcome + (f" Steps with unpaired calls or results repaired: {report.repairs:,}." if report.repairs else "")


def _sources(report: "Report") -> list[str]:
    rows = [
        f"  {label:<18}{report.before.get(source, 0):>10,}{report.after.get(source, 0):>10,}"
        for source, label in _LABELS.items()
        if source in report.before or source in report.after
    ]
    return [f"  {'':<18}{'before':>10}{'after':>10}", *rows]
