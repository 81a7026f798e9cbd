"""Estimates a model on one device, by the cover that a job would start from or by a compiler's own candidates."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from intarsia.api.estimates import SizeEstimate
from intarsia.devices.device import Target
from intarsia.estimating.pricing import USUAL_DEVIATION, KeyedRegion, Pricer, RegionPrice
from intarsia.graph.ir import Graph
from intarsia.graph.structure import region_digest, structure_digest
from intarsia.jobs import Outcome
from intarsia.measure.keys import REPORTED, cost_key
from intarsia.rules import Spec, enumerate_candidates, members, node_names
from intarsia.search import Choice, NoCover, solve
from intarsia.tuning.first_covers import FirstCovers
from intarsia.tuning.planner import Planner
from intarsia.tuning.records import Cost, Implementation, Partition, Verdict
from intarsia.tuning.workload import Workload

_NEAREST_RACES = 7
_COMPARABLE = math.log(30)  # a far smaller or larger model's race says little
_LAST_RESORT = 100  # times its guessed cost, for work of a kind that the model does not know


def estimate_tuned(workload: Workload, pricer: Pricer, verdicts: Sequence[Verdict]) -> SizeEstimate:
    first, planner, graph = workload.open(FirstCovers), workload.open(Planner), workload.graph

    def priced(items: Sequence[Implementation]) -> dict[str, RegionPrice]:
        distinct = {item.key: item for item in items}.values()
        return pricer.prices(KeyedRegion(item.key, item.backend, *workload.region(item)) for item in distinct)

    def with_cover(found: SizeEstimate, steps: Sequence[Partition], prices: dict[str, RegionPrice]) -> SizeEstimate:
        items = [step.implementation for step in steps]
        cover = [prices[item.key].step((graph.nodes[n].name for n in item.nodes), item.tensor) for item in items]
        return found.model_copy(update={"cover": cover if found.latency_us is not None else []})

    identity = first.identity
    if raced := next((each for each in verdicts if each.first_cover and each.first_cover.identity == identity), None):
        time, margin = raced.timing.median_us, max(raced.timing.spread_us, USUAL_DEVIATION / 2 * raced.timing.median_us)
        found = SizeEstimate(
            latency_us=time, low_us=max(time - margin, 0), high_us=time + margin, exact_share=1, source="measured"
        )
        steps = raced.winner.steps
        return with_cover(found, steps, {s.key: RegionPrice(s.key, s.backend, s.cost_us, "measured") for s in steps})

    prices = priced([step.implementation for cover in first.covers for step in cover.steps])
    covers = [cover for cover in first.covers if all(step.key in prices for step in cover.steps)]
    if first.covers and not covers:  # each has a step that is known to fail, so the search must go round it
        costs = {step.key: Cost(Outcome.UNSUPPORTED) for cover in first.covers for step in cover.steps}
        costs |= {key: Cost(Outcome.OK, price.cost_us) for key, price in prices.items()}
        covers = planner.cheapest_covers([], costs, {})
        prices |= priced([step.implementation for cover in covers for step in cover.steps])
        covers = [cover for cover in covers if all(step.key in prices for step in cover.steps)]
    estimates = []
    for cover in covers:
        paid = [(prices[step.key], share) for step, share in first.shares(cover)]
        scale, deviation = _race_scale(sum(price.cost_us * share for price, share in paid), workload.target, verdicts)
        estimates.append(with_cover(pricer.total(paid, scale, deviation), cover.steps, prices))
    baselines = [item for item, objection in planner.baselines() if not objection]
    for item in baselines:
        if price := pricer.stored([item.key]).get(item.key):
            estimates.append(with_cover(pricer.total([(price, 1)]), [Partition(item)], {item.key: price}))
    if covers and all(each.latency_us is None for each in estimates[: len(covers)]):
        return estimates[0]  # a runtime's time says only what tuning would not exceed
    unknown = SizeEstimate(reason="no backend that has costs on the device can run this model with these options")
    return min(
        (each for each in estimates if each.latency_us is not None), key=lambda e: e.latency_us or 0, default=unknown
    )


def _race_scale(total_us: float, target: Target, verdicts: Sequence[Verdict]) -> tuple[float, float]:
    """How races compared with the sums of their first covers, among models of about this size, and how steadily.

    A race is slower for its cold caches and its call, and faster for the rivals that the job found.
    """
    races = [
        (abs(math.log(cover.total_us / max(total_us, 0.01))), math.log(each.timing.median_us / cover.total_us))
        for each in verdicts
        if (cover := each.first_cover) and (cover.threads, cover.precision) == (target.threads, target.precision)
    ]
    ratios = np.array([ratio for distance, ratio in sorted(races)[:_NEAREST_RACES] if distance <= _COMPARABLE])
    if not ratios.size:
        return 1, 2 * USUAL_DEVIATION
    middle = float(np.median(ratios))
    return math.exp(middle), math.sqrt((((ratios - middle) ** 2).sum() + USUAL_DEVIATION**2) / ratios.size)


def reported_region(region: Graph, structure: str, backend: str, pricer: Pricer, target: Target) -> KeyedRegion:
    """Keyed as a candidate on the folded graph is."""
    plain, version = [None] * len(region.inputs + region.outputs), pricer.targets[backend].backend_version
    return KeyedRegion(cost_key(structure, plain, REPORTED + backend, version, target), backend, region, {})


def estimate_reported(graph: Graph, target: Target, specs: Sequence[Spec], pricer: Pricer) -> SizeEstimate:
    """Without specs, every node is a candidate of its own in each of the compiler's backends."""
    listed = [(s.backend_name, c.nodes) for s in specs for c in enumerate_candidates(graph, s) if not c.refused]
    listed = (
        listed if specs else [(backend, 1 << index) for backend in pricer.targets for index in range(len(graph.nodes))]
    )
    whole, work = structure_digest(graph), []
    for backend, bits in listed:
        region = graph.extract(members(bits))
        work.append(
            (bits, reported_region(region, region_digest(region, whole, members(bits)), backend, pricer, target))
        )
    prices = pricer.prices(each for _, each in work)
    offers = [(bits, prices[each.key]) for bits, each in work if each.key in prices]
    cover = solve(graph, [Choice(bits, search_cost(price)) for bits, price in offers])
    if isinstance(cover, NoCover):
        names = ", ".join(repr(graph.nodes[index].name) for index in cover.uncovered[:10])
        return SizeEstimate(reason=f"no candidate that the device supports holds {names}")
    chosen = [offers[index] for index in cover.chosen]
    found = pricer.total([(price, 1) for _, price in chosen])
    steps = [price.step(node_names(graph, bits)) for bits, price in chosen]
    return found if found.latency_us is None else found.model_copy(update={"cover": steps})


def search_cost(price: RegionPrice) -> float:
    """A search would seize on a guess that happens to be low."""
    return price.cost_us * (_LAST_RESORT if price.unfamiliar else 1)
