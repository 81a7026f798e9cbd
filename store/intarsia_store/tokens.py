"""Tokens. Only a hash of each is stored; 256 random bits need no salt and no slow hash."""

from __future__ import annotations

import hashlib
import secrets
import time

from sqlalchemy import delete, insert, select

from intarsia.api.tokens import Role, Token
from intarsia.limits import DEFAULT_REQUESTS_PER_MINUTE
from intarsia_store.database import Database, Now, as_datetime
from intarsia_store.errors import NotFoundError
from intarsia_store.paging import AnyRow
from intarsia_store.tables.records import tokens

TRUSTED_SECONDS = 0.25  # how long a process may go on a token's last check


class Tokens:
    def __init__(self, database: Database) -> None:
        self._database = database

    def create(
        self, role: Role, name: str = "", requests_per_minute: int = DEFAULT_REQUESTS_PER_MINUTE
    ) -> tuple[Token, str]:
        """The token and its secret, which cannot be had again."""
        secret = f"intarsia_{secrets.token_hex(32)}"
        row = {"id": secrets.token_hex(6), "role": role, "name": name, "requests_per_minute": requests_per_minute}
        with self._database.write() as connection:
            added = insert(tokens).values(digest=_digest(secret), created_ms=Now(), **row)
            return _token(connection.execute(added.returning(tokens)).one()), secret

    def find(self, secret: str) -> Token | None:
        with self._database.read() as connection:
            row = connection.execute(select(tokens).where(tokens.c.digest == _digest(secret))).first()
        return None if row is None else _token(row)

    def all(self) -> list[Token]:
        with self._database.read() as connection:
            return list(map(_token, connection.execute(select(tokens).order_by(tokens.c.created_ms))))

    def revoke(self, id_or_secret: str) -> Token:
        """Once this returns, no process accepts the token."""
        named = (tokens.c.id == id_or_secret) | (tokens.c.digest == _digest(id_or_secret))
        with self._database.write() as connection:
            row = connection.execute(delete(tokens).where(named).returning(tokens)).first()
        if row is None:
            raise NotFoundError("no token has that id or secret; `intarsia token list` shows the ids")
        time.sleep(TRUSTED_SECONDS)
        return _token(row)


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _token(row: AnyRow) -> Token:
    return Token(**row._asdict(), created_at=as_datetime(row.created_ms))
