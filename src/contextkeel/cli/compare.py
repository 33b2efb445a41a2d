"""`contextkeel compare`: replay logs under each strategy."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from contextkeel.cli.options import AsJson, Files, FormatOption, Html, Model, PriceOption
from contextkeel.cli.output import check_target, json_bytes, silence_events, write_atomically, write_out
from contextkeel.errors import SettingsError

if TYPE_CHECKING:
    from contextkeel.jsonio import Json
    from contextkeel.report.comparison import Comparison
    from contextkeel.report.note_model import NoteModel

# Not an SDK's variable: such a key belongs to one host, and --base-url may name any.
KEY_VARIABLE = "CONTEXTKEEL_NOTES_KEY"


def compare(
    files: Files,
    budget: Annotated[int | None, typer.Option(help="Input tokens; else room for a third of each history.")] = None,
    save: Annotated[str | None, typer.Option(metavar="PERCENT", help="Find the budget that saves this much.")] = None,
    every_turn: Annotated[bool, typer.Option("--every-turn", help="Never sample a long conversation.")] = False,
    model: Model = None,
    price: PriceOption = None,
    notes_model: Annotated[str | None, typer.Option(help="Also try notes, written by this model.")] = None,
    base_url: Annotated[
        str | None, typer.Option(metavar="URL", help=f"Where the notes model is. Its key is read from {KEY_VARIABLE}.")
    ] = None,
    format: FormatOption = None,
    as_json: AsJson = False,
    html: Html = None,
) -> None:
    """Replay logs under each strategy: values lost, tokens and cost."""
    from contextkeel.cli.tables import print_comparison
    from contextkeel.report.comparison import Comparison, describe_replay
    from contextkeel.report.logs import Caveats, whole_conversations
    from contextkeel.report.pages import comparison_page
    from contextkeel.report.prices import parse_price
    from contextkeel.settings import Settings

    silence_events()
    check_target(html, files)
    budget, target, given_price = Settings(budget=budget).budget, _parse_saving(save), parse_price(price)
    with _note_model(notes_model, base_url) as notes:
        logs = whole_conversations(files, format, caveats := Caveats())
        comparison = Comparison(
            logs, model=model, price=given_price, notes=notes, every_turn=every_turn or bool(target)
        )
        findings, exhibits = _replay(comparison, budget, target, with_exhibits=html is not None)
    findings["warnings"] += caveats.lines()
    if html:
        write_atomically(html, comparison_page(findings, describe_replay(findings), exhibits))
    if as_json:
        write_out(json_bytes(findings))
    else:
        print_comparison(findings, describe_replay(findings))


def _replay(
    comparison: "Comparison", budget: int | None, target: float | None, *, with_exhibits: bool
) -> tuple["Json", list["Json"]]:
    from rich.console import Console
    from rich.progress import Progress

    from contextkeel.report.advice import recommend
    from contextkeel.report.comparison import Watcher
    from contextkeel.report.exhibits import Exhibits
    from contextkeel.report.replay import Moment, Recording

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("")

        def stage(description: str, replays: int = 1) -> Watcher:
            progress.reset(task, description=description, total=replays * comparison.turns)
            return lambda *_: progress.advance(task)

        advice = recommend(comparison, target, stage) if target else None
        budget = budget or (advice["budget"] if advice else None)
        exhibits = Exhibits(comparison.recordings if with_exhibits else [], budget)
        advance = stage("Replaying", len(comparison.contenders))

        def watch(recording: Recording, strategy: str, moment: Moment) -> None:
            advance(recording, strategy, moment)
            exhibits.watch(recording, strategy, moment)

        return {**comparison.findings(budget, watch), "advice": advice}, exhibits.data()


def _parse_saving(text: str | None) -> float | None:
    if text is None:
        return None
    try:
        percent = float(text.strip().removesuffix("%"))
    except ValueError:
        percent = 0
    if not 1 <= percent < 100:  # 0.3 more likely means 30% than it does 0.3%
        raise SettingsError(f"--save takes a percentage from 1 to 99, such as 30; not {text!r}.")
    return percent / 100


@contextmanager
def _note_model(name: str | None, base_url: str | None) -> Iterator["NoteModel | None"]:
    if not name and not base_url:
        yield None
        return
    if not name or not base_url:
        raise SettingsError("Give --notes-model and --base-url together, or neither to stay offline.")
    from contextkeel.report.note_model import NoteModel

    with closing(NoteModel(name, base_url, os.environ.get(KEY_VARIABLE, "").strip())) as model:
        yield model
