"""Costs as CSV that a spreadsheet can open safely."""

from __future__ import annotations

import csv
import io
import itertools
from collections.abc import Iterable, Iterator

from intarsia.api.costs import StoredCost

_COLUMNS = (
    *("key", "ops", "signature", "backend", "backend_version", "schedule", "outcome", "cost_us", "spread_us"),
    *("samples", "flops", "traffic_bytes", "device_fingerprint", "threads", "precision", "source", "job_id"),
    *("created_at", "detail"),
)
_FORMULA_STARTS = ("=", "+", "-", "@")


def cost_lines(costs: Iterable[StoredCost]) -> Iterator[str]:
    """The heading and then each row, with its line ending."""
    dumped = (cost.model_dump(mode="json") for cost in costs)
    line = io.StringIO()
    writer = csv.writer(line)
    for row in itertools.chain([_COLUMNS], ([_as_text(cost[name]) for name in _COLUMNS] for cost in dumped)):
        writer.writerow(row)
        yield line.getvalue()
        line.seek(0)
        line.truncate()


def _as_text(cell: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    risky = isinstance(cell, str) and (cell.lstrip().startswith(_FORMULA_STARTS) or cell.startswith(("\t", "\r")))
    return f"'{cell}" if risky else cell
