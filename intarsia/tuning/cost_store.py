"""Where a tuner keeps what it measures. A worker's store is the SQL database."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from intarsia.devices.device import Target
from intarsia.jobs import Measurement, Outcome
from intarsia.tuning.records import Cost, Costs, CostSample, Json


class CostStore(Protocol):
    """As one job sees it."""

    @property
    def graph_id(self) -> str:
        """Names the model with its weights."""

    def costs(self, keys: Sequence[str]) -> dict[str, list[Measurement]]:
        """The rows that hold for this graph and have not expired. A key without rows has no entry."""

    def samples(self, backend: str, version: str, target: Target) -> Sequence[CostSample]:
        """The timings that a cost model may learn from, newest first."""

    def reserve(self, key: str) -> None:
        """Call before measuring a key. If another worker is measuring it, the task ends here and runs again later."""

    def record(self, measurements: Sequence[Measurement]) -> None:
        """Commit at once. A row replaces an expired one for its key and schedule, and otherwise the first stays.

        A WRONG row is kept apart, for this graph alone, so it can stand beside an OK row. It replaces one that was
        wrong by a stricter tolerance.
        """

    def revalidate(self, kept: Sequence[Measurement], dropped: Sequence[Measurement], generator_digest: str) -> None:
        """Mark the rows that this generator emits alike as its own, and delete the others."""

    def measured_keys(self) -> set[str]:
        """The keys for which this job has recorded a row."""

    def verdict(self, key: str) -> Json | None: ...

    def keep_verdict(self, key: str, verdict: Json) -> None: ...


def usable_costs(store: CostStore, keys: Sequence[str], tolerance: float) -> Costs:
    """A result that was wrong only by a stricter tolerance than this one says nothing."""
    holding = {
        key: [row for row in rows if row.outcome != Outcome.WRONG or row.tolerance >= tolerance]
        for key, rows in store.costs(keys).items()
    }
    return {key: Cost.of(rows) for key, rows in holding.items() if rows}


@dataclass(frozen=True)
class MemoryStore:
    """Costs that last as long as this object."""

    graph_id: str = ""
    rows: dict[str, list[Measurement]] = field(default_factory=lambda: defaultdict(list))
    verdicts: dict[str, Json] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)  # the graph for which each key was measured
    recorded: set[str] = field(default_factory=set)

    def for_job(self, graph_id: str) -> MemoryStore:
        return replace(self, graph_id=graph_id, recorded=set())

    def costs(self, keys: Sequence[str]) -> dict[str, list[Measurement]]:
        return {key: self.rows[key] for key in keys if self.rows.get(key)}

    def samples(self, backend: str, version: str, target: Target) -> Sequence[CostSample]:
        wanted = Outcome.OK, backend, version, target.device.fingerprint, target.threads, target.precision
        return [
            CostSample(
                row.key, row.schedule, self.origins.get(row.key), row.ops, row.shapes, row.features, row.cost_us or 0
            )
            for rows in reversed(self.rows.values())
            for row in rows
            if (row.outcome, row.backend, row.backend_version, row.device_fingerprint, row.threads, row.precision)
            == wanted
        ]

    def reserve(self, key: str) -> None:
        """Nobody else measures into this store."""

    def record(self, measurements: Sequence[Measurement]) -> None:
        for row in measurements:
            self.rows[row.key].append(row)
            self.recorded.add(row.key)
            self.origins[row.key] = self.graph_id

    def revalidate(self, kept: Sequence[Measurement], dropped: Sequence[Measurement], generator_digest: str) -> None:
        for row in (*kept, *dropped):
            self.rows[row.key].remove(row)
        for row in kept:
            self.rows[row.key].append(row.model_copy(update={"generator_digest": generator_digest}))

    def measured_keys(self) -> set[str]:
        return set(self.recorded)

    def verdict(self, key: str) -> Json | None:
        return self.verdicts.get(key)

    def keep_verdict(self, key: str, verdict: Json) -> None:
        self.verdicts[key] = verdict
