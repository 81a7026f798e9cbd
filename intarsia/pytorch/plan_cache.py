"""Plans on disk, so that a later process neither exports nor tunes."""

from __future__ import annotations

import hashlib
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from intarsia.errors import IntarsiaError
from intarsia.paths import create_home, home
from intarsia.pytorch.signature import Bounds
from intarsia.runtime.plan import FallbackWarning, Plan, load_plan

_MOST_BYTES = 8 << 30


@dataclass(frozen=True)
class RangedPlan:
    plan: Plan
    ranges: Sequence[Bounds]


def covers(ranges: Sequence[Bounds], sizes: Sequence[int]) -> bool:
    return all(low <= size <= high for (low, high), size in zip(ranges, sizes, strict=True))


class PlanCache:
    """The plans of one graph with one set of weights. A file's name ends with its ranges, as in `KEY_2-64.plan`."""

    def __init__(self, description: str) -> None:
        self._folder, self._key = home() / "torch", hashlib.sha256(description.encode()).hexdigest()

    def covering(self, sizes: Sequence[int]) -> Iterator[RangedPlan]:
        """Leaves out a plan that is damaged, or that was tuned for another machine."""
        for file in sorted(self._folder.glob(f"{self._key}*.plan")):
            ranges = [(int(low), int(high)) for low, high in (part.split("-") for part in file.stem.split("_")[1:])]
            if covers(ranges, sizes) and (plan := _load(file)):
                yield RangedPlan(plan, ranges)

    def add(self, tuned: RangedPlan) -> None:
        create_home(self._folder.parent)
        self._folder.mkdir(exist_ok=True)
        name = "_".join([self._key, *(f"{low}-{high}" for low, high in tuned.ranges)])
        tuned.plan.save(self._folder / f"{name}.plan")
        with suppress(FileNotFoundError):  # another process is making room too
            files = sorted(self._folder.glob("*.plan"), key=os.path.getmtime)
            excess = sum(map(os.path.getsize, files)) - _MOST_BYTES
            for file in files[:-1]:
                if excess > 0:
                    excess -= file.stat().st_size
                    file.unlink()


def _load(file: Path) -> Plan | None:
    with suppress(IntarsiaError, FallbackWarning, OSError), warnings.catch_warnings():
        warnings.simplefilter("error", FallbackWarning)
        plan = load_plan(file)
        with suppress(OSError):  # a read-only home still serves its plans
            os.utime(file)
        return plan
    return None
