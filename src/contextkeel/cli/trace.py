"""`contextkeel trace`: what the model saw, and why."""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from contextkeel.cli.options import AsJson, Html, PriceOption
from contextkeel.cli.output import check_target, json_bytes, write_atomically, write_out
from contextkeel.errors import SettingsError

if TYPE_CHECKING:
    from contextkeel.traces import TracedConversation

RAW_HELP = "Print one request's exact bytes: in, out (the view), or the number of one of the turn's calls."


def trace(
    folder: Annotated[str, typer.Argument(metavar="FOLDER", help="Written by --trace or Keel(trace=…).")],
    why: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Say where this stood, and why it left the view.")
    ] = None,
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="Only this tenant's conversations.")] = None,
    conversation: Annotated[int | None, typer.Option(metavar="N", help="Only this one, with all its turns.")] = None,
    turn: Annotated[int | None, typer.Option(metavar="N", help="This turn's calls and events.")] = None,
    raw: Annotated[str | None, typer.Option(metavar="WHICH", help=RAW_HELP)] = None,
    price: PriceOption = None,
    as_json: AsJson = False,
    html: Html = None,
) -> None:
    """List what was sent turn by turn, or follow a text through it."""
    from contextkeel.cli.trace_tables import print_summary, print_turn, print_why
    from contextkeel.report.pages import trace_page
    from contextkeel.report.prices import parse_price
    from contextkeel.report.traced.exhibit import page_data
    from contextkeel.report.traced.summary import summarise
    from contextkeel.report.traced.why import explain

    check_target(html, [])
    if why is not None and not why.strip():
        raise SettingsError("--why needs the text to look for, such as an id that the agent forgot.")
    if raw is not None and (why or html or as_json):
        raise SettingsError("--raw prints a request alone, so it cannot go with --why, --html or --json.")
    chosen = _chosen(folder, tenant, conversation)
    if raw is not None:
        return write_out(_bytes_of(_only(chosen, turn), turn, raw))
    if turn is not None:
        _only(chosen, turn)
    summary, story = summarise(chosen, parse_price(price)), explain(why, chosen) if why else None
    if html:
        write_atomically(html, trace_page(page_data(chosen, summary, story, turn)))
    if as_json:
        write_out(json_bytes({**summary, "why": story} if story else summary))
    elif story:
        print_why(story)
    elif turn is not None:
        print_turn(summary, turn)
    else:
        print_summary(summary, with_all_turns=conversation is not None)
    return None


def _chosen(folder: str, tenant: str | None, number: int | None) -> list["TracedConversation"]:
    from contextkeel.traces import read_trace

    if not os.path.isdir(os.path.expanduser(folder)):
        raise SettingsError(f"There is no folder {folder}. Give the one that --trace or Keel(trace=…) wrote to.")
    found = read_trace(folder)
    chosen = [each for each in found if tenant in (None, each.tenant) and number in (None, each.number)]
    if number is not None and not chosen:
        raise SettingsError(
            f"{folder} has no conversation {number}" + f" of the tenant {tenant!r}" * bool(tenant) + "."
        )
    return chosen


def _only(chosen: list["TracedConversation"], turn: int | None) -> "TracedConversation":
    if len(chosen) != 1:
        raise SettingsError(f"There are {len(chosen)} conversations. Name one with --conversation.")
    if turn is not None and not 1 <= turn <= len(chosen[0].turns):
        raise SettingsError(f"Conversation {chosen[0].number} has the turns 1 to {len(chosen[0].turns)}, not {turn}.")
    return chosen[0]


def _bytes_of(conversation: "TracedConversation", number: int | None, which: str) -> bytes:
    turn = conversation.turns[(number or 0) - 1]
    requests = {"in": turn, "out": turn.view, **{str(place): call for place, call in enumerate(turn.calls, 1)}}
    if (request := requests.get(which)) is None:
        choices = ", ".join(name for name, request in requests.items() if request)
        raise SettingsError(f"For this turn, --raw takes one of: {choices}.")
    if request.is_masked:
        typer.echo("contextkeel: this request held a key, which asterisks have replaced.", err=True)
    return request.body
