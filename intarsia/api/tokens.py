"""Tokens and their roles."""

from __future__ import annotations

from datetime import datetime
from enum import StrEnum

from pydantic import BaseModel


class Role(StrEnum):
    """Each role may do all that those before it may."""

    READ = "read"
    SUBMIT = "submit"
    ADMIN = "admin"

    def covers(self, needed: Role) -> bool:
        roles = list(Role)
        return roles.index(self) >= roles.index(needed)


class Token(BaseModel):
    """All but the secret."""

    id: str
    name: str
    role: Role
    requests_per_minute: int
    created_at: datetime
