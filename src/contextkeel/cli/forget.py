"""`contextkeel forget`: delete what is kept for a tenant."""

from typing import Annotated

import typer

from contextkeel.cli.output import printable
from contextkeel.cli.runs import Location, opened_store
from contextkeel.errors import SettingsError


def forget(
    tenant: Annotated[str, typer.Argument(metavar="TENANT", help="The tenant's exact name.")],
    store: Location = None,
    trace: Annotated[
        str | None,
        typer.Option(metavar="FOLDER", envvar="CONTEXTKEEL_TRACE", help="Also clear its part of this trace."),
    ] = None,
) -> None:
    """Delete a tenant's runs, cuts, notes, learned limits and, with --trace, requests."""
    if not tenant:  # an unset shell variable must not delete all that belongs to no tenant
        raise SettingsError("TENANT is empty. To delete a run that has no tenant, use `contextkeel runs delete`.")
    with opened_store(store) as opened:
        if trace is not None:
            typer.echo(printable(f"Deleted {_forget_in_trace(trace, tenant)} file(s) from the trace {trace}."))
        gone, place = opened.forget(tenant), getattr(opened, "path", "the store")  # a URL may hold a password
    typer.echo(
        printable(
            f"Deleted {gone.runs} run(s) and {gone.cuts_and_limits} stored cut(s), note(s) and limit(s) "
            f"of the tenant {tenant!r} from {place}."
        )
    )
    if trace is None:
        typer.echo("No trace was touched. If you keep one, add --trace FOLDER.", err=True)


def _forget_in_trace(location: str, tenant: str) -> int:
    from contextkeel.traces.folder import folder_at
    from contextkeel.traces.writer import writer_for

    if not (folder := folder_at(location)).exists():
        raise SettingsError(f"There is no trace at {folder}.")
    return writer_for(folder).forget(tenant)
