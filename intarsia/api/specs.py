"""Stored partition specs."""

from __future__ import annotations

from datetime import datetime
from typing import Any

from pydantic import BaseModel


class StoredSpec(BaseModel):
    name: str
    version: int
    spec: dict[str, Any]
    created_at: datetime
