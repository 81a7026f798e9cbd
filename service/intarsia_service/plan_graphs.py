"""The graphs of finished plans. The latest few are kept, since each level of a drawing needs its graph again."""

from __future__ import annotations

from functools import lru_cache
from typing import Annotated

from fastapi import Query

from intarsia.jobs.explanation import PlanGraph
from intarsia_store.blobs import Blobs
from intarsia_store.explanations import read_explanation
from intarsia_store.store import Store

SizePlace = Annotated[int, Query(ge=0, description="A place among the job's `sizes`, from 0")]


def plan_graph(store: Store, job_id: str, size: int) -> PlanGraph:
    return _read(store.blobs, store.jobs.explanation_digest(job_id), size)


@lru_cache(maxsize=8)
def _read(blobs: Blobs, digest: str, size: int) -> PlanGraph:
    return read_explanation(PlanGraph, blobs, digest, size)
