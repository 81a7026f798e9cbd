"""Markdown tables, as the docs hold them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping


def table(rows: Iterable[Mapping[str, object]]) -> str:
    """The first row's keys are the headings. Columns after the first hold figures."""
    listed = list(rows)
    headings = list(listed[0])
    lines = [
        headings,
        ["---", *["---:"] * (len(headings) - 1)],
        *([row.get(h, "") for h in headings] for row in listed),
    ]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
