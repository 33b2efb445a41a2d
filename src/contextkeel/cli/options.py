"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

LOG_HELP = (
    "Requests or messages, a transcript of Claude Code or Codex, a tracing tool's export, or a folder of these, "
    "or a trace. Gzip works; - is stdin."
)

File = Annotated[str, typer.Argument(metavar="FILE", help=LOG_HELP)]
Files = Annotated[list[str], typer.Argument(metavar="FILE...", help=LOG_HELP)]
FormatOption = Annotated[
    str | None, typer.Option(help="chat, anthropic, responses, gemini, converse or ollama; else told from the log.")
]
Model = Annotated[str | None, typer.Option(help="Take prices and the window from this model, not the log's.")]
PriceOption = Annotated[
    str | None,
    typer.Option(
        metavar="IN,OUT[,READ[,WRITE]]", help="US dollars per million tokens: input, output, cache read, cache write."
    ),
]
TraceFolder = Annotated[
    str | None, typer.Option("--trace", metavar="FOLDER", help="Keep each request there, for `contextkeel trace`.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")]
Html = Annotated[Path | None, typer.Option(metavar="PATH", help="Also write one self-contained page.")]
