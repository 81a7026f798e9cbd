"""Tokens and their roles."""

from __future__ import annotations

from enum import StrEnum


class Role(StrEnum):
    """Each role may do all that those before it may."""

    READ = "read"
    SUBMIT = "submit"
    ADMIN = "admin"

    def covers(self, needed: Role) -> bool:
        roles = list(Role)
        return roles.index(self) >= roles.index(needed)
