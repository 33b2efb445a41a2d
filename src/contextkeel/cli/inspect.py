"""`contextkeel inspect`: where the tokens of a log go."""

import gc
from typing import Annotated

import typer

from contextkeel.cli.options import AsJson, Files, FormatOption, Html, Model, PriceOption
from contextkeel.cli.output import check_target, json_bytes, write_atomically, write_out


def inspect(
    files: Files,
    window: Annotated[int | None, typer.Option(help="The model's window; else from the catalogue.")] = None,
    model: Model = None,
    price: PriceOption = None,
    format: FormatOption = None,
    as_json: AsJson = False,
    html: Html = None,
) -> None:
    """Show tokens and cost turn by turn, their sources, and faults."""
    from contextkeel.cli.tables import print_inspection
    from contextkeel.report.inspection import inspect_logs
    from contextkeel.report.logs import Caveats, whole_conversations
    from contextkeel.report.pages import inspection_page
    from contextkeel.report.prices import parse_price
    from contextkeel.settings import Settings

    check_target(html, files)
    gc.set_threshold(200_000)  # a log is millions of objects, and none of them is in a cycle
    window = Settings(window=window).window
    logs = whole_conversations(files, format, caveats := Caveats())
    inspection = inspect_logs(logs, model=model, window=window, price=parse_price(price), caveats=caveats)
    if html:
        write_atomically(html, inspection_page(inspection))
    if as_json:
        write_out(json_bytes(inspection))
    else:
        print_inspection(inspection)
