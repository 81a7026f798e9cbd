"""Keeps the costs of generated kernels across a change of the generator, if their code has not changed.

A row from the current generator is trusted, so a repeated job emits nothing. Any other is emitted again, once.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import cast

from intarsia.backends.protocol import Generator, Schedule
from intarsia.backends.registry import get_backend
from intarsia.devices.device import Target
from intarsia.errors import IntarsiaError, UnsupportedError
from intarsia.graph.ir import Graph
from intarsia.graph.structure import digest
from intarsia.isolation.child import ChildFailedError
from intarsia.jobs import Measurement
from intarsia.kernels.version import generator_digest
from intarsia.layout.order import Layouts
from intarsia.tuning.cost_store import CostStore

_REFUSED = "refused"


def revalidate(store: CostStore, keys: Sequence[str], unchanged: Callable[[list[list[Measurement]]], set[str]]) -> None:
    """`unchanged` is given each key's rows from other generators, and names the keys that still hold.

    A key's schedules were timed against each other, so they are kept together or measured again together.
    """
    trusted = ("", generator_digest())
    stale = [
        old for rows in store.costs(keys).values() if (old := [r for r in rows if r.generator_digest not in trusted])
    ]
    if not stale:
        return
    same: set[str] = set()
    with suppress(ChildFailedError):  # measuring will find the kernel that is to blame
        same = unchanged(stale)
    rows = [row for old in stale for row in old]
    store.revalidate([r for r in rows if r.key in same], [r for r in rows if r.key not in same], generator_digest())


class KernelDigests:
    """The `code_digest` of a region's rows. It covers the other schedules too, so that a new one gets its turn."""

    def __init__(self, generator: str, region: Graph, layouts: Layouts, target: Target) -> None:
        self._backend, self._region, self._layouts, self._target = get_backend(generator), region, layouts, target
        self._schedules: Sequence[Schedule] = ()
        with suppress(UnsupportedError):
            self._schedules = self._backend.schedules(region, layouts, target).schedules

    def of(self, schedule: Schedule, emitted: str = "") -> str:
        """`emitted` is the kernel's own digest, if it is at hand."""
        if not self._schedules:
            return _REFUSED
        try:
            generator = cast(Generator, self._backend)
            emitted = emitted or generator.code_digest(self._region, self._layouts, schedule, self._target)
        except UnsupportedError:
            emitted = _REFUSED
        return digest([emitted, self._schedules])[:16]

    def match(self, rows: Sequence[Measurement]) -> bool:
        try:
            return all(row.code_digest and row.code_digest == self.of(json.loads(row.schedule)) for row in rows)
        except (IntarsiaError, ValueError):  # a schedule that the generator no longer understands
            return False
