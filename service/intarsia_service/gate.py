"""Checks tokens, and holds each to its rate. It runs on the event loop alone, so it needs no lock."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass

from fastapi import HTTPException
from fastapi.concurrency import run_in_threadpool

from intarsia.api.tokens import Role, Token
from intarsia_store.tokens import TRUSTED_SECONDS, Tokens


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
        self.require_token = require_token
        self._callers: dict[str, _Caller] = {}

    async def admit(self, secret: str | None, needed: Role) -> None:
        if not secret:
            raise _unauthorized("this service needs a token; send `Authorization: Bearer TOKEN`, or set INTARSIA_TOKEN")
        caller = await self._caller(secret)
        caller.spend()
        role = caller.token.role
        if not role.covers(needed):
            raise HTTPException(403, f"this needs a token with the role {needed}, and yours has {role}")

    async def _caller(self, secret: str) -> _Caller:
        now, caller = time.monotonic(), self._callers.get(secret)
        if caller is None or now - caller.checked_at > TRUSTED_SECONDS:
            token = await run_in_threadpool(self._tokens.find, secret)
            if token is None:
                self._callers.pop(secret, None)
                raise _unauthorized("the token is unknown or revoked; `intarsia token create` makes one")
            caller = self._callers.setdefault(secret, _Caller(token, now, token.requests_per_minute, now))
            caller.checked_at = now
        return caller


def _unauthorized(detail: str) -> HTTPException:
    return HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
