"""`contextkeel forget`: delete what is kept for a tenant."""

from typing import Annotated

import typer

from contextkeel.cli.output import printable
from contextkeel.cli.runs import Location, opened_store
from contextkeel.errors import SettingsError


def forget(
    tenant: Annotated[str, typer.Argument(metavar="TENANT", help="The tenant's exact name.")],
    store: Location = None,
) -> None:
    """Delete a tenant's runs, cuts, notes and learned limits."""
    if not tenant:  # an unset shell variable must not delete all that belongs to no tenant
        raise SettingsError("TENANT is empty. To delete a run that has no tenant, use `contextkeel runs delete`.")
    with opened_store(store) as opened:
        gone, place = opened.forget(tenant), getattr(opened, "path", "the store")  # a URL may hold a password
    typer.echo(
        printable(
            f"Deleted {gone.runs} run(s) and {gone.cuts_and_limits} stored cut(s), note(s) and limit(s) "
            f"of the tenant {tenant!r} from {place}."
        )
    )
