"""`contextkeel runs`: read a run, and take it over by hand."""

import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from contextkeel.cli.output import json_bytes, printable, write_atomically, write_out
from contextkeel.errors import KeelError, SettingsError

if TYPE_CHECKING:
    from contextkeel.runs.progress import Progress, RunCall
    from contextkeel.stores import DurableStore

app = typer.Typer(help="Read, edit and resolve durable runs.", no_args_is_help=True)

_WIDEST_CALL = 120

RunId = Annotated[str, typer.Argument(metavar="ID", help="The run's id.")]
Location = Annotated[
    str | None,
    typer.Option("--store", envvar="CONTEXTKEEL_STORE", help="A path, postgresql://… or redis://…; else the default."),
]
Tenant = Annotated[str, typer.Option(help="The tenant that the run belongs to.")]
Instruction = Annotated[str | None, typer.Option(help="Add this as a message from the user.")]


@app.command("list")
def list_runs(
    store: Location = None,
    tenant: Tenant = "",
    all_tenants: Annotated[bool, typer.Option("--all-tenants", help="List the runs of every tenant.")] = False,
) -> None:
    """List the runs, newest first."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from contextkeel.runs.journal import tenants_of_runs

    with opened_store(store) as opened:
        owners = [] if tenant and not all_tenants else tenants_of_runs(opened)
        tenants = {tenant, "", *filter(None, owners)} if all_tenants else {tenant}
        journals = [(each, key) for each in tenants for key in opened.journals(each)]
        rows = sorted(((*row, each) for each, key in journals if (row := _row(opened, each, key))), reverse=True)
    folding = partial(Column, overflow="fold")
    columns: list[Column | str] = [folding("Run"), "Status", "Steps", "Tool calls", "Updated", folding("Waits on")]
    table = Table(*[folding("Tenant")] * all_tenants, *columns, box=None, pad_edge=False)
    for updated, waits_on, *cells, owner in rows:
        table.add_row(*(Text(printable(cell)) for cell in (*[owner] * all_tenants, *cells, updated, waits_on)))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table if rows else "No runs.")
    if (hidden := len(owners) - len(journals)) > 0:
        remedy = "An older version made them, so give --tenant NAME" if all_tenants else "Add --all-tenants"
        typer.echo(f"{hidden} more run(s) belong to tenants. {remedy}.", err=True)


@app.command()
def show(
    id: RunId,
    store: Location = None,
    tenant: Tenant = "",
    full: Annotated[bool, typer.Option("--full", help="Every message, whole.")] = False,
) -> None:
    """Show a run's progress and its results so far."""
    from contextkeel.runs.describe import command_for, describe
    from contextkeel.runs.snapshots import read_run

    with opened_store(store) as opened:
        progress, resolve = read_run(opened, tenant, id).progress, command_for("resolve", opened, tenant, id)
    typer.echo(printable("\n".join(describe(progress, resolve, full=full))))


@app.command()
def export(
    id: RunId,
    file: Annotated[Path | None, typer.Argument(help="Where to write it; else to standard output.")] = None,
    store: Location = None,
    tenant: Tenant = "",
) -> None:
    """Write a run as JSON that you can edit and import."""
    from contextkeel.runs import snapshots

    with opened_store(store) as opened:
        data = json_bytes(snapshots.export(snapshots.read_run(opened, tenant, id)))
        if file and os.path.realpath(file) == str(getattr(opened, "path", "")):
            raise SettingsError(f"{file} is the store itself. Export to another file.")
    if file:
        write_atomically(file, data)
    else:
        write_out(data)


@app.command("import")
def import_run(
    file: Annotated[typer.FileBinaryRead, typer.Argument(help="A snapshot from `export`, or - for standard input.")],
    id: Annotated[str | None, typer.Option(help="Import under this id instead.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a run that has moved on since.")] = False,
    instruction: Instruction = None,
    store: Location = None,
    tenant: Tenant = "",
) -> None:
    """Create or replace a run from a snapshot."""
    import json

    from contextkeel.runs import snapshots

    try:
        document = json.loads(file.read())
    except (ValueError, RecursionError) as error:
        raise KeelError(f"{file.name} is not JSON in UTF-8: {error}") from None
    snapshot = snapshots.parse(document)
    if instruction is not None:
        snapshot.messages.append(instruction)
    with opened_store(store, create=True) as opened:
        _report("Imported", snapshots.restore(opened, tenant, id or snapshot.id, snapshot, force=force))


@app.command()
def resolve(
    id: RunId,
    result: Annotated[str | None, typer.Option(help="The call took effect, and this is its result.")] = None,
    failed: Annotated[str | None, typer.Option(help="The call failed; the model reads this.")] = None,
    retry: Annotated[bool, typer.Option("--retry", help="The call had no effect, and may run again.")] = False,
    approve: Annotated[bool, typer.Option("--approve", help="Allow the call that awaits approval.")] = False,
    deny: Annotated[str | None, typer.Option(metavar="REASON", help="Refuse it; the model reads this.")] = None,
    call: Annotated[str | None, typer.Option(metavar="KEY", help="Approve or deny only if this call waits.")] = None,
    instruction: Instruction = None,
    store: Location = None,
    tenant: Tenant = "",
) -> None:
    """Approve or deny a call, settle one whose outcome is unknown, or add an instruction."""
    from contextkeel.runs import changes
    from contextkeel.runs.journal import Journal
    from contextkeel.runs.snapshots import read_run

    outcomes = [result is not None, failed is not None, retry, approve, deny is not None].count(True)
    if outcomes > 1 or (not outcomes and instruction is None):
        raise SettingsError(
            "Give one of --approve, --deny, --result, --failed and --retry, or an --instruction, or both."
        )
    if call is not None and not approve and deny is None:
        raise SettingsError("--call goes with --approve or --deny.")
    with opened_store(store) as opened:
        read_run(opened, tenant, id)
        with closing(Journal(opened, tenant, id)) as journal:
            progress, text = journal.progress, failed if result is None else result
            if approve or deny is not None:
                entries = changes.approving(progress, call) if deny is None else changes.denying(progress, deny, call)
            else:
                entries = changes.resolving(progress, text, failed is not None, retry) if outcomes else []
            journal.write(*entries, *changes.adding(journal.progress, [] if instruction is None else [instruction]))
    if (approve or deny is not None) and (decided := progress.last_decided):
        typer.echo(printable(f"{decided.approval.capitalize()} {_call_text(decided)}."))
    _report("Updated", progress)


@app.command()
def delete(id: RunId, store: Location = None, tenant: Tenant = "") -> None:
    """Delete a run. Opening its id again starts afresh, and repeats its tool calls."""
    from contextkeel.runs.journal import claim
    from contextkeel.runs.snapshots import records_of

    with opened_store(store) as opened:
        records_of(opened, tenant, id)
        writer = claim(opened, tenant, id)
        try:
            writer.delete()
        finally:
            writer.release()
    typer.echo(f"Deleted run {id!r}.")


@contextmanager
def opened_store(location: str | None, *, create: bool = False) -> Iterator["DurableStore"]:
    from contextkeel.stores import default_store_path, open_store

    with closing(open_store(default_store_path() if location is None else location)) as store:
        path = getattr(store, "path", None)
        if location and path and not create and not os.path.exists(path):
            raise SettingsError(f"There is no store at {path}.")
        yield store


def _row(store: "DurableStore", tenant: str, key: str) -> tuple[str, ...] | None:
    from contextkeel.runs.journal import Reading

    records = store.read(tenant, key)
    try:
        reading = Reading(records)
    except KeelError as error:  # one bad run must not hide the others
        typer.echo(printable(str(error)), err=True)
        return None
    progress, updated = reading.progress, f"{datetime.fromtimestamp(reading.updated):%Y-%m-%d %H:%M:%S}"
    call = progress.awaiting_approval or progress.unknown_call
    waits_on = _call_text(call) if call else ""
    waits_on = waits_on if len(waits_on) <= _WIDEST_CALL else f"{waits_on[:_WIDEST_CALL]}…"
    cells = updated, waits_on, progress.id, progress.status, progress.step, progress.finished.total()
    return tuple(str(cell).replace("\n", "\\n") for cell in cells) if progress.id else None


def _call_text(call: "RunCall") -> str:
    from contextkeel.jsonio import as_text

    return f"{call.name}({as_text(call.arguments)})"


def _report(verb: str, progress: "Progress") -> None:
    typer.echo(printable(f"{verb} run {progress.id!r}: {progress.status}; {progress.summary()}."))
