"""`contextkeel launch`: a coding agent, with the proxy in front of its provider."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from contextkeel.cli.options import TraceFolder
from contextkeel.errors import KeelError


def launch(
    client: Annotated[
        str,
        typer.Argument(metavar="CLIENT", help="claude, codex, gemini, opencode, qwen, aider, or any other command."),
    ],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[-- ARGS]", help="For the client.")] = None,
    budget: Annotated[int | None, typer.Option(metavar="N", help="The most input tokens to send.")] = None,
    trace: TraceFolder = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="The proxy's other settings, in TOML.")] = None,
) -> None:
    """Run a coding agent behind the proxy.

    None of your files is changed. The exit status is the client's.
    """
    if sys.platform == "win32":
        raise KeelError("launch needs Linux, macOS or WSL. On Windows, run `contextkeel serve` and set the base URL.")
    try:
        from contextkeel.launch.running import run
    except ModuleNotFoundError as error:
        raise KeelError(f"launch needs an extra: pip install '.[proxy]' in contextkeel's clone ({error}).") from None
    raise typer.Exit(run(client, arguments or [], budget=budget, trace=trace, config_file=config))
