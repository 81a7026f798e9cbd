"""Where a tuner keeps what it measures. A worker's store is the SQL database."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from intarsia.jobs import Measurement, Outcome
from intarsia.tuning.records import Cost, Costs, Json


class CostStore(Protocol):
    """As one job sees it."""

    @property
    def graph_id(self) -> str:
        """Names the model with its weights."""

    def costs(self, keys: Sequence[str]) -> dict[str, list[Measurement]]:
        """The rows that hold for this graph and have not expired. A key without rows has no entry."""

    def winners(self, family: str) -> Sequence[Measurement]:
        """The fastest row of each recent key of the family on this device."""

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
    recorded: set[str] = field(default_factory=set)

    def for_job(self, graph_id: str) -> MemoryStore:
        return replace(self, graph_id=graph_id, recorded=set())

    def costs(self, keys: Sequence[str]) -> dict[str, list[Measurement]]:
        return {key: self.rows[key] for key in keys if self.rows.get(key)}

    def winners(self, family: str) -> Sequence[Measurement]:
        timed = ([row for row in rows if row.family == family and row.cost_us] for rows in self.rows.values())
        return [min(rows, key=lambda row: row.cost_us or 0) for rows in timed if rows]

    def reserve(self, key: str) -> None:
        """Nobody else measures into this store."""

    def record(self, measurements: Sequence[Measurement]) -> None:
        for row in measurements:
            self.rows[row.key].append(row)
            self.recorded.add(row.key)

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
