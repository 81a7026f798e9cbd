"""`intarsia db`."""

from __future__ import annotations

from contextlib import AbstractContextManager, closing
from datetime import timedelta
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from intarsia.api.upkeep import MAX_DAYS
from intarsia.errors import BadInputError

if TYPE_CHECKING:
    from intarsia_store.store import Store

app = typer.Typer(help="Look after the database.", no_args_is_help=True)


def configured_store() -> AbstractContextManager[Store]:
    from intarsia_store.settings import Settings
    from intarsia_store.store import open_store

    return open_store(Settings.from_environment())


@app.command()
def upgrade() -> None:
    """Create the database's tables, or migrate them to this version's schema."""
    from intarsia_migrations import HEAD
    from intarsia_store.database import Database
    from intarsia_store.schema import upgrade_schema
    from intarsia_store.settings import Settings

    settings = Settings.from_environment()
    settings.create_home_if_used()
    with closing(Database(settings.database_url)) as database:
        found = upgrade_schema(database)
    change = "already had" if found == HEAD else "now has"
    print(f"The database at {database.location} {change} schema {HEAD}.")


@app.command()
def devices() -> None:
    """List the devices that have costs: fingerprint, model and backend versions."""
    with configured_store() as store:
        targets = store.costs.targets()
    for fingerprint, group in groupby(targets, lambda target: target.device_fingerprint):
        own = list(group)
        backends = dict.fromkeys(f"{target.backend} {target.backend_version}" for target in own)
        print(_printable(f"{fingerprint}  {own[0].device_model or 'unknown model'}  ({', '.join(backends)})"))


@app.command("export")
def export_(
    file: Annotated[Path, typer.Argument(help="Compressed if it ends in .gz.", dir_okay=False)],
    device: Annotated[
        list[str] | None, typer.Option(metavar="FINGERPRINT", help="Only this device's. Repeatable.")
    ] = None,
) -> None:
    """Write the costs and the races' verdicts to a file. It holds no weights."""
    from intarsia_store.costs.exchange import export_costs

    with configured_store() as store:
        if unknown := set(device or ()) - {target.device_fingerprint for target in store.costs.targets()}:
            raise BadInputError(f"no device with fingerprint {min(unknown)!r} has costs; see `intarsia db devices`")
        tally = export_costs(store.database, file, device or None)
    print(f"Exported {tally.costs} cost(s) and {tally.verdicts} verdict(s) to {file}.")


@app.command("import")
def import_(file: Annotated[Path, typer.Argument(help="Written by `intarsia db export`.")]) -> None:
    """Merge an export into the database. Importing it again changes nothing."""
    from intarsia_store.costs.exchange import import_costs

    with configured_store() as store:
        tally = import_costs(store.database, file)
    print(
        f"Imported {tally.costs} cost(s) and {tally.verdicts} verdict(s); "
        f"skipped {tally.present} already here and {tally.withdrawn} withdrawn."
    )


@app.command()
def withdraw(
    device: Annotated[str, typer.Option(metavar="FINGERPRINT", help="As `intarsia db devices` lists it.")],
) -> None:
    """Delete a device's costs and verdicts, so that jobs measure again. No import brings them back."""
    with configured_store() as store:
        gone = store.costs.withdraw(device)
    print(f"Withdrew {gone.costs} cost(s) and {gone.verdicts} verdict(s).")


@app.command()
def prune(
    older_than: Annotated[int, typer.Option(min=0, max=MAX_DAYS, metavar="DAYS", help="Since a job ended.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count, and delete nothing.")] = False,
) -> None:
    """Delete old jobs, then the graphs and blobs that nothing uses. Costs stay, as do the last day's uploads."""
    from intarsia_store import pruning

    with configured_store() as store:
        gone = pruning.prune(store, timedelta(days=older_than), dry_run=dry_run)
    print(
        f"{'Would delete' if dry_run else 'Deleted'} {gone.jobs} job(s), {gone.graphs} graph(s) "
        f"and {gone.blobs} blob(s) of {gone.bytes / 1e6:,.1f} MB."
    )


def _printable(text: str) -> str:
    """A client names its own device and backend, and could put terminal controls there."""
    return "".join(character if character.isprintable() else "?" for character in text)
