"""The command line. Each command imports what it needs when it runs, so that `--help` answers at once."""

import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from contextkeel.cli import runs
from contextkeel.cli.compare import compare
from contextkeel.cli.fit import fit
from contextkeel.cli.forget import forget
from contextkeel.cli.inspect import inspect
from contextkeel.cli.launch import launch
from contextkeel.cli.output import one_line
from contextkeel.cli.serve import serve
from contextkeel.cli.trace import trace
from contextkeel.errors import KeelError

app = typer.Typer(
    help="Keep a long-running LLM agent inside its window, and see where its tokens go.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(fit)
app.command()(launch)
app.command()(serve)
app.command()(trace)
app.command()(inspect)
app.command()(compare)
app.command()(forget)
app.add_typer(runs.app, name="runs")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        typer.echo(f"contextkeel {version('contextkeel')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal's encoding may lack a log's characters
    try:
        app(arguments, prog_name="contextkeel")
    except KeelError as error:
        typer.echo(f"contextkeel: {one_line(str(error))}", err=True)
        sys.exit(1)
