"""Gives each piece of work its stored cost, or else a modelled one, and says how far their sum may be off."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Protocol

import numpy as np

from intarsia.api.costs import CostTarget, StoredCost
from intarsia.api.estimates import EstimatedStep, FigureSource, SizeEstimate
from intarsia.devices.device import Device
from intarsia.graph.ir import Graph
from intarsia.jobs import Outcome
from intarsia.layout.order import Layouts
from intarsia.measure.features import family_of
from intarsia.tuning.cost_model import FEWEST_KEYS, CostModel
from intarsia.tuning.records import CostSample

_FEWEST_OF_A_FAMILY = 2
_MOST_GUESSED = 0.1  # of the time
_WORST_MISS = 4  # times, so that one spoiled timing cannot decide the interval
_DEVIATIONS = 1.4  # 1.28 would hold four in five, if the deviation were known exactly
USUAL_DEVIATION = 0.1  # of a logarithm of time. It counts as one observation, so that a few cannot claim too much.


class CostArchive(Protocol):
    """The cost database, to read from."""

    def targets(self, newest_first: bool = ...) -> list[CostTarget]: ...

    def devices(self) -> dict[str, Device]: ...

    def under(self, keys: Sequence[str], graph_id: str) -> list[StoredCost]: ...

    def samples(self, target: CostTarget) -> list[CostSample]: ...


@dataclass(frozen=True)
class KeyedRegion:
    key: str
    backend: str
    region: Graph
    layouts: Layouts


@dataclass(frozen=True)
class RegionPrice:
    key: str
    backend: str
    cost_us: float
    source: FigureSource
    unfamiliar: str = ""  # its family, if the model has seen too little of that

    def step(self, nodes: Iterable[str], tensor: str = "") -> EstimatedStep:
        facts = {"backend": self.backend, "cost_us": self.cost_us, "source": self.source, "cost_key": self.key}
        return EstimatedStep.model_validate({**facts, "nodes": list(nodes), "tensor": tensor or None})


class Pricer:
    """`targets` are by backend, all for one device, number of threads and precision."""

    def __init__(self, archive: CostArchive, targets: Mapping[str, CostTarget]) -> None:
        self._archive, self.targets = archive, targets
        self._model = cache(lambda name: CostModel(archive.samples(targets[name]) if name in targets else []))

    def stored(self, keys: Sequence[str]) -> dict[str, RegionPrice | None]:
        """None for a key that is known to be unsupported."""
        rows = self._archive.under(keys, "")
        timed = sorted((row for row in rows if row.cost_us is not None), key=lambda row: (row.source, row.cost_us))
        unsupported = dict.fromkeys(row.key for row in rows if row.outcome is Outcome.UNSUPPORTED)
        return unsupported | {r.key: RegionPrice(r.key, r.backend, r.cost_us or 0, r.source) for r in reversed(timed)}

    def prices(self, work: Iterable[KeyedRegion]) -> dict[str, RegionPrice]:
        """By key. Work that is known to be unsupported has no entry."""
        wanted = {each.key: each for each in work}
        stored = self.stored(list(wanted))
        prices = {key: price for key, price in stored.items() if price}
        missing = [each for key, each in wanted.items() if key not in stored]
        for backend in {each.backend for each in missing}:
            model, own = self._model(backend), [each for each in missing if each.backend == backend]
            features = [model.describe(each.region, each.layouts) for each in own]
            for each, described, cost in zip(own, features, model.predict(features), strict=True):
                known = len(model.best) >= FEWEST_KEYS and model.support(described) >= _FEWEST_OF_A_FAMILY
                prices[each.key] = RegionPrice(
                    each.key, backend, cost, "modelled", "" if known else family_of(described)
                )
        return prices

    def total(
        self,
        paid: Sequence[tuple[RegionPrice, float]],
        scale: float = 1,
        deviation: float = USUAL_DEVIATION,
        more_us: float = 0,
    ) -> SizeEstimate:
        """Of each price times its share, plus `more_us`, times a `scale` whose logarithm has this `deviation`."""
        times: dict[RegionPrice, float] = defaultdict(float)  # a repeated key repeats its error
        for price, share in paid:
            times[price] += price.cost_us * share
        whole = sum(times.values()) + more_us
        shares = {price: time / whole if whole else 1 / len(times) for price, time in times.items()}
        exact = min(sum(share for price, share in shares.items() if price.source != "modelled"), 1)
        guessed = {price: share for price, share in shares.items() if price.unfamiliar}
        if sum(guessed.values()) > _MOST_GUESSED:
            kinds = sorted({f"{price.unfamiliar} kernels in backend {price.backend!r}" for price in guessed})
            reason = (
                f"the device has too few costs of {', '.join(kinds)} at such sizes; tune a similar model on it first"
            )
            return SizeEstimate(exact_share=exact, reason=reason)
        variance = deviation**2 + sum(guessed.values()) ** 2
        for backend in {price.backend for price in shares if price.source == "modelled" and not price.unfamiliar}:
            own = np.array([s for p, s in shares.items() if p.backend == backend and p.source == "modelled"])
            of_a_key, of_a_job = _deviations(self._model(backend))
            variance += (own**2).sum() * of_a_key**2 + (own.sum() * of_a_job) ** 2
        latency, factor = whole * scale, math.exp(_DEVIATIONS * math.sqrt(variance))
        return SizeEstimate(latency_us=latency, low_us=latency / factor, high_us=latency * factor, exact_share=exact)


def _deviations(model: CostModel) -> tuple[float, float]:
    """Of the logarithm of one key's prediction, and of the sum for a whole job, whose keys tend to err alike."""
    costs = np.maximum([[each.predicted_us, each.sample.cost_us] for each in model.held_out], 0.01)
    costs[:, 1] = np.clip(costs[:, 1], costs[:, 0] / _WORST_MISS, costs[:, 0] * _WORST_MISS)
    of_a_key = np.average(np.log(costs[:, 0] / costs[:, 1]) ** 2, weights=np.sqrt(costs.min(axis=1)))
    jobs = np.array([str(each.sample.job_id) for each in model.held_out])
    sums = [costs[jobs == job].sum(axis=0) for job, count in Counter(jobs.tolist()).items() if count >= FEWEST_KEYS]
    errors = [math.log(predicted / cost) for predicted, cost in sums] if len(sums) > 1 else [2 * USUAL_DEVIATION]
    return math.sqrt(of_a_key), math.sqrt(np.mean(np.square([USUAL_DEVIATION, *errors])))
