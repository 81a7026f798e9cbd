"""`intarsia db`."""

from __future__ import annotations

from contextlib import AbstractContextManager, closing
from typing import TYPE_CHECKING

import typer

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
    settings.create_home()
    with closing(Database(settings.database_url)) as database:
        found = upgrade_schema(database)
    change = "already had" if found == HEAD else "now has"
    print(f"The database at {database.url} {change} schema {HEAD}.")
