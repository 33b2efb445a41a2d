"""Findings in the terminal. Every cell is a `Text`, so that nothing from a log is read as markup."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from contextkeel.cli.output import one_line
from contextkeel.jsonio import Json
from contextkeel.report.inspection import costliest, top_sources, window_verdict
from contextkeel.report.prices import show_cost
from contextkeel.report.turns import spread

CHART_ROWS, MOST_SOURCES, MOST_RESULTS, MOST_FAULTS = 16, 12, 5, 10
MOST_JUMPS = 12
BAR_CELLS, BESIDE_A_BAR = 26, 52

Cell = str | Text


class Screen:
    def __init__(self, unit: str) -> None:
        self._console, self._unit = Console(), unit
        self._light, self._dark = ("-", "#") if self._console.options.ascii_only else ("░", "█")
        self._bar_cells = min(BAR_CELLS, max(8, self._console.width - BESIDE_A_BAR))

    def say(self, text: str, style: str = "") -> None:
        self._console.print(Text(one_line(text), style), soft_wrap=True)

    def heading(self, text: str) -> None:
        self._console.print()
        self.say(text, "bold")

    def table(self, headers: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
        """A header that starts with > is a column of figures."""
        columns = [
            Column(name[1:], justify="right", no_wrap=True) if name.startswith(">") else Column(name, overflow="fold")
            for name in headers
        ]
        table = Table(*columns, box=None, pad_edge=False, header_style="dim")
        for row in rows:
            table.add_row(*(cell if isinstance(cell, Text) else Text(one_line(cell)) for cell in row))
        self._console.print(table)

    def bar(self, share: float, light_share: float = 0, colour: str = "cyan") -> Text:
        cells = max(1, round(share * self._bar_cells)) if share else 0
        light = min(round(light_share * self._bar_cells), max(0, cells - 1))
        return Text(self._light * light + self._dark * (cells - light), colour, no_wrap=True, overflow="crop")

    def cost(self, amount: float) -> str:
        return show_cost(amount, self._unit)

    def legend(self) -> str:
        return f"{self._light} cached  {self._dark} not"

    def notes(self, notes: Iterable[str]) -> None:
        self._console.print()
        for note in notes:
            self.say(note, "dim")


def print_inspection(inspection: Json) -> None:
    screen, totals = Screen(inspection["unit"]), inspection["totals"]
    screen.say(
        f"Conversations: {totals['conversations']:,}. Turns: {totals['turns']:,}. "
        f"Tokens: {totals['input_tokens']:,} in, {totals['output_tokens']:,} out."
    )
    screen.say(f"Cost: {screen.cost(totals['cost'])}, or {screen.cost(totals['cost_cached'])} with caching.", "bold")
    if totals["conversations"] > 1 and totals["hit_window"]:
        screen.say(f"Conversations that hit their window: {totals['hit_window']:,}.", "red")
    for warning in inspection["warnings"]:
        screen.say(warning, "yellow")
    _chart(screen, shown := costliest(inspection, 1)[0], is_alone=totals["conversations"] == 1)
    _jumps(screen, shown["jumps"])
    _sources(screen, top_sources(inspection, MOST_SOURCES))
    _results(screen, inspection)
    _faults(screen, inspection)
    screen.notes(inspection["notes"])


def _chart(screen: Screen, conversation: Json, *, is_alone: bool) -> None:
    turns, hit = conversation["turns"], conversation["window_hit_at"]
    jumps = (jump["turn"] for jump in conversation["jumps"][:MOST_JUMPS])
    numbers = sorted({*spread(range(1, len(turns) + 1), CHART_ROWS), hit or 1, *jumps})
    peak = max(turn["input_tokens"] for turn in turns)

    def row(turn: Json) -> list[Cell]:
        colour = "red" if hit and turn["turn"] >= hit else "cyan"
        bar = screen.bar(turn["input_tokens"] / peak, turn["cached_tokens"] / peak, colour)
        costs = screen.cost(turn["cost"]), screen.cost(turn["cost_cached"])
        return [f"{turn['turn']:,}", f"{turn['input_tokens']:,}", bar, *costs]

    title = "Turn by turn" if is_alone else f"The costliest conversation: {conversation['name']}"
    screen.heading(title + (f" ({len(numbers)} of {len(turns):,} turns)" if len(numbers) < len(turns) else ""))
    screen.table([">turn", ">input", screen.legend(), ">cost", ">with caching"], (row(turns[n - 1]) for n in numbers))
    if not is_alone:
        screen.say(
            f"It costs {screen.cost(conversation['cost'])}, or {screen.cost(conversation['cost_cached'])} with caching."
        )
    screen.say(window_verdict(conversation), "red" if hit else "")


def _jumps(screen: Screen, jumps: list[Json]) -> None:
    def row(jump: Json) -> list[Cell]:
        where = "" if jump["message"] is None else f", message {jump['message']}"
        return [f"{jump['turn']:,}", f"+{jump['growth']:,}", jump["cause"] + where, _clipped(jump["preview"], 24)]

    if jumps:
        screen.heading("Largest jumps")
        screen.table([">turn", ">growth", "mostly from", "starts with"], map(row, jumps[:MOST_JUMPS]))
    if jumps[MOST_JUMPS:]:
        screen.say(f"--json and --html list all {len(jumps):,}.")


def _sources(screen: Screen, sources: list[Json]) -> None:
    screen.heading("Share of all input")
    rows = (
        [
            each["label"],
            f"{each['tokens']:,}",
            f"{each['sent_tokens']:,}",
            f"{each['share']:.1%}",
            screen.bar(each["share"]),
        ]
        for each in sources
    )
    screen.table(["source", ">tokens", ">with resending", ">share", ""], rows)


def _results(screen: Screen, inspection: Json) -> None:
    if results := inspection["largest_results"][:MOST_RESULTS]:
        screen.heading("Largest results")
        rows = (
            [
                f"{each['tokens']:,}",
                f"{each['sent_tokens']:,}",
                each["tool"],
                _place(inspection, each),
                _clipped(each["preview"], 24),
            ]
            for each in results
        )
        screen.table([">tokens", ">with resending", "tool", "where", "starts with"], rows)


def _clipped(text: str, cells: int) -> Text:
    clipped = Text(one_line(text))
    clipped.truncate(cells)
    return clipped


def _faults(screen: Screen, inspection: Json) -> None:
    faults = inspection["faults"]
    screen.heading(f"Faults in the history: {len(faults):,}" if faults else "No faults found in the history.")
    for fault in faults[:MOST_FAULTS]:
        screen.say(f"{_place(inspection, fault)}: {fault['text']}", "yellow")
    if faults[MOST_FAULTS:]:
        screen.say("--json lists them all.")


def _place(inspection: Json, finding: Json) -> str:
    message = f"message {finding['message']}"
    return f"{finding['conversation']}, {message}" if inspection["totals"]["conversations"] > 1 else message


def print_comparison(findings: Json, summary: str) -> None:
    screen = Screen(findings["unit"])

    def row(each: Json) -> list[Cell]:
        losses = [f"{each[name]:.1%}" if findings["scored_steps"] else "-" for name in ("lost", "broken")]
        sent = f"{each['sent_tokens']:,} {each['sent']:4.0%}"
        cost = f"{screen.cost(each['cost']).removesuffix(' units')} {each['cost_share']:4.0%}"
        return [each["strategy"], *losses, Text(sent), Text(cost), f"{each['cuts']:,}"]

    screen.say(summary)
    screen.say("")
    cost = ">cost" if findings["unit"] == "USD" else ">cost in units"
    headers = ["strategy", ">values\nlost", ">steps\nbroken", ">tokens sent", cost, ">cuts"]
    screen.table(headers, map(row, findings["strategies"]))
    if findings["advice"]:
        screen.heading(findings["advice"]["text"])
    for warning in findings["warnings"]:
        screen.heading(warning)
    screen.notes(f"{each['strategy']}: {each['about']}" for each in findings["strategies"][1:])
    screen.notes(findings["notes"])
