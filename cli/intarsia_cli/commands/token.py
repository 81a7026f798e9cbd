"""`intarsia token`."""

from __future__ import annotations

from typing import Annotated

import typer

from intarsia.api.tokens import Role
from intarsia.limits import DEFAULT_REQUESTS_PER_MINUTE
from intarsia_cli.commands.db import configured_store
from intarsia_cli.terminal import say

app = typer.Typer(help="Manage the tokens that the service accepts.", no_args_is_help=True)


@app.command()
def create(
    role: Annotated[Role, typer.Option(help="read sees costs and results; submit also tunes; admin also deletes.")],
    name: Annotated[str, typer.Option(help="Who or what it is for.")] = "",
    requests_per_minute: Annotated[int, typer.Option(min=1, max=2**31 - 1, metavar="N")] = DEFAULT_REQUESTS_PER_MINUTE,
) -> None:
    """Print a new token. Only its hash is stored, so it cannot be shown again."""
    with configured_store() as store:
        token, secret = store.tokens.create(role, name, requests_per_minute)
    print(secret)
    say(f"Created the {role} token with id {token.id}.")


@app.command("list")
def list_tokens() -> None:
    """Show each token's id, role, date, limit and name."""
    with configured_store() as store:
        for token in store.tokens.all():
            limit = f"{token.requests_per_minute}/min"
            print(f"{token.id}  {token.role:6}  {token.created_at:%Y-%m-%d}  {limit}  {token.name!r}")


@app.command()
def revoke(token: Annotated[str, typer.Argument(help="The token, or its id.")]) -> None:
    """Have every API process refuse a token from now on."""
    with configured_store() as store:
        revoked = store.tokens.revoke(token.strip())
    print(f"Revoked the {revoked.role} token with id {revoked.id}.")
