"""Reads what a job stored about its plan, one size at a time."""

from __future__ import annotations

from typing import TypeVar

from pydantic_core import from_json

from intarsia.jobs.explanation import PlanGraph
from intarsia_store.blobs import Blobs
from intarsia_store.errors import NotFoundError

Part = TypeVar("Part", bound=PlanGraph)


def read_explanation(part: type[Part], blobs: Blobs, digest: str, size: int) -> Part:
    """`size` is a place among the job's `sizes`. A `PlanGraph` is much quicker to read than a whole `Explanation`."""
    first = from_json(b"".join(blobs.chunks(digest)))
    sizes = [first, *first.pop("other_sizes", [])]
    if size >= len(sizes):
        raise NotFoundError("this job stored no graph for that size; choose its first size, or rerun it")
    return part.model_validate(sizes[size])
