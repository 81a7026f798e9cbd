"""Decides who gets in: the service's own account, or a token, which is held to its rate.

It runs on the event loop alone, so it needs no lock.
"""

from __future__ import annotations

import logging
import math
import os
import time
from dataclasses import dataclass

from fastapi import HTTPException
from fastapi.concurrency import run_in_threadpool

from intarsia.api.tokens import Role, Token
from intarsia_store.errors import StoreUnavailableError
from intarsia_store.tokens import TRUSTED_SECONDS, Tokens

_log = logging.getLogger(__name__)


@dataclass
class _Caller:
    """A token may spend a minute's requests at once, and earns them back evenly."""

    token: Token
    checked_at: float
    allowance: float
    spent_at: float

    def spend(self) -> None:
        now, limit = time.monotonic(), self.token.requests_per_minute
        self.allowance = min(limit, self.allowance + (now - self.spent_at) * limit / 60)
        self.spent_at = now
        if self.allowance < 1:
            wait = math.ceil((1 - self.allowance) * 60 / limit)
            detail = f"this token may make {limit} requests a minute; wait {wait} s, and batch your look-ups"
            raise HTTPException(429, detail, {"Retry-After": str(wait)})
        self.allowance -= 1


class Gate:
    def __init__(self, tokens: Tokens, require_token: bool) -> None:
        self._tokens = tokens
        self._trusted_uids = () if require_token else (0, os.geteuid())
        self._callers: dict[str, _Caller] = {}

    async def admit(self, secret: str | None, peer_uid: int | None, needed: Role) -> None:
        if peer_uid in self._trusted_uids:
            return
        if not secret:
            whom = " from every account but its own" if self._trusted_uids else ""
            raise _unauthorized(
                f"this service needs a token{whom}; send `Authorization: Bearer TOKEN`, or set INTARSIA_TOKEN"
            )
        caller = await self._caller(secret)
        caller.spend()
        role = caller.token.role
        if not role.covers(needed):
            raise HTTPException(403, f"this needs a token with the role {needed}, and yours has {role}")

    async def find_token(self, secret: str) -> Token | None:
        try:
            return await run_in_threadpool(self._tokens.find, secret)
        except StoreUnavailableError as error:
            _log.warning("%s", error)  # it names hosts and users, and the caller is not yet known
            raise StoreUnavailableError("the database does not answer; the service's log has the cause") from error

    async def _caller(self, secret: str) -> _Caller:
        now, caller = time.monotonic(), self._callers.get(secret)
        if caller is None or now - caller.checked_at > TRUSTED_SECONDS:
            token = await self.find_token(secret)
            if token is None:
                self._callers.pop(secret, None)
                raise _unauthorized("the token is unknown or revoked; `intarsia token create` makes one")
            caller = self._callers.setdefault(secret, _Caller(token, now, token.requests_per_minute, now))
            caller.checked_at = now
        return caller


def _unauthorized(detail: str) -> HTTPException:
    return HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
