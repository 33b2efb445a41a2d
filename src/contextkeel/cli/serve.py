"""`contextkeel serve`: the proxy."""

import os
from pathlib import Path
from typing import Annotated

import typer

from contextkeel.cli.options import TraceFolder
from contextkeel.errors import KeelError


def serve(
    context: typer.Context,
    upstream: Annotated[str | None, typer.Option(metavar="URL", help="The base URL that clients used before.")] = None,
    host: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="127.0.0.1 by default. Beyond loopback, set CONTEXTKEEL_ACCESS_TOKEN."),
    ] = None,
    port: Annotated[int | None, typer.Option(metavar="N", help="8787 by default; 0 takes any free one.")] = None,
    window: Annotated[int | None, typer.Option(metavar="N", help="The model's window; else found out.")] = None,
    budget: Annotated[int | None, typer.Option(metavar="N", help="The most input tokens to send.")] = None,
    strategy: Annotated[
        str | None, typer.Option(metavar="NAME", help="record, truncate, anchor, score or summary.")
    ] = None,
    summarizer: Annotated[str | None, typer.Option(metavar="MODEL", help="Another model to write the notes.")] = None,
    no_summary: Annotated[
        bool, typer.Option("--no-summary", envvar="CONTEXTKEEL_NO_SUMMARY", help="Never ask a model for notes.")
    ] = False,
    store: Annotated[
        str | None,
        typer.Option(metavar="URL", help="A path, postgresql://…, redis://… or memory; else the default file."),
    ] = None,
    trace: TraceFolder = None,
    workers: Annotated[int | None, typer.Option(metavar="N", help="How many processes serve; 1 by default.")] = None,
    shadow: Annotated[bool, typer.Option("--shadow", help="Report what would be cut, and change nothing.")] = False,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="All settings, also per model, in TOML.")] = None,
) -> None:
    """Run the proxy, for clients in any language.

    A flag outranks its variable (CONTEXTKEEL_BUDGET for --budget), which outranks the file.
    """
    from contextkeel.jsonio import without
    from contextkeel.proxy.config_loading import load_config

    try:
        from contextkeel.proxy.server import serve as run_server
    except ModuleNotFoundError as error:
        raise KeelError(f"serve needs an extra: pip install '.[proxy]' in contextkeel's clone ({error}).") from None
    flags = {name: value for name, value in context.params.items() if value is not None and value is not False}
    run_server(load_config(without(flags, "config", "no_summary"), os.environ, config, no_summary=no_summary))
