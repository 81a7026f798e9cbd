"""Deleting what is no longer needed."""

from __future__ import annotations

from pydantic import BaseModel, ConfigDict, Field

MAX_DAYS = 36_500


class PruneRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    older_than_days: float = Field(ge=0, le=MAX_DAYS, description="Jobs that ended longer ago than this go")
    dry_run: bool = Field(default=False, description="Count, and delete nothing")


class PruneResult(BaseModel):
    jobs: int
    graphs: int
    blobs: int
    bytes: int
