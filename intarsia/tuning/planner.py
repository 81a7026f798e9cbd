"""Decides what to measure next, and which covers are worth building.

Measuring every candidate would take hours. The first round is, for each kernel backend, the cover that moves the
fewest bytes. The second holds rivals for its slowest partitions. Later rounds hold whatever the cheapest cover
still lacks: replacements for candidates that failed, conversions, and merged spans of one runtime.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache, cached_property, reduce
from operator import or_

from intarsia.backends.protocol import takes_ranges
from intarsia.backends.registry import FALLBACK, get_backend
from intarsia.errors import BadInputError, UnsupportedError
from intarsia.frontend.state import stepping_symbols
from intarsia.jobs import Measurement, Outcome
from intarsia.layout.order import Order
from intarsia.measure.work import multiplies_of
from intarsia.rules import bits_of
from intarsia.rules.dataflow import Dataflow
from intarsia.search import Cover, coalesce, solve
from intarsia.search.ends import solve_with_ends
from intarsia.tuning.bodies import Bodies
from intarsia.tuning.catalog import Catalog, copy_estimate, is_runtime, spec_refusal
from intarsia.tuning.constraints import listed
from intarsia.tuning.kernel_bench import KernelBench
from intarsia.tuning.long_shots import is_long_shot
from intarsia.tuning.records import Costs, Implementation, Partition, Partitioning, Round, at_best_schedule
from intarsia.tuning.workload import Workload

PLANNER_VERSION = 4  # of which plans a job considers, and of how it judges them; a new one discards stored verdicts
_MOST_RIVAL_KEYS = 72
_CHALLENGED_WHEN_LEADING = 6  # of the slowest partitions, by runtimes
_WORTH_SPLITTING_US = 10
_LARGE_TABLE_BYTES = 1 << 22
_DRIFT = 1.5  # rivals are timed later than the first covers, and a shared machine's speed wanders this much
_LAUNCH_PENALTY_US = 0.5  # so that noise does not split a fusion
_RANK_STEP = 4  # each rank of `Aversion` weighs this many times the one below


class Aversion(IntEnum):
    """Why a search would rather not use an implementation. For a node, each outweighs those above it and any cost."""

    OTHER_KERNELS = 1  # than those of the backend whose cover is wanted
    RUNTIME = 2  # whose partitions flatter when they are timed alone
    OTHER_RUNTIME = 3  # than the fallback
    UNMEASURED = 4
    UNINVITED = 5  # the fallback, in a job that did not name it


Price = tuple[float, Sequence[Aversion]]  # microseconds, and what speaks against it


@dataclass(frozen=True)
class RoundPlan:
    missing: list[Implementation]  # one for each key that has no cost
    new_spans: list[Implementation]  # merged spans that have just joined the candidates
    best_us: float | None  # the cheapest baseline or first cover whose costs are all known


class Planner:
    """Its methods take `merged`, the spans that earlier rounds added, since a new process has not seen those."""

    def __init__(self, workload: Workload) -> None:
        self._workload = work = workload
        self._catalog = Catalog(
            work.graph,
            work.target,
            work.versions,
            work.competitors,
            work.specs,
            work.constraints,
            work.boundary,
            work.packings,
            stepping_symbols(work.graph, work.model.state),
        )
        self._baselines = [
            work.baseline(name) for name in work.competitors if is_runtime(name) and self._takes_sizes(name)
        ]
        self._kernel_backends = [name for name in work.competitors if not is_runtime(name)]
        # A runtime gets a cover of its own only where it cannot simply take the whole model.
        self._favourites = list(dict.fromkeys([*self._kernel_backends, *(spec.backend_name for spec in work.specs)]))
        if work.constraints or work.boundary.objection:
            self._favourites = self._favourites or work.competitors
            self._require_candidates()
        self._converts = work.generator in work.versions
        self._conversion = cache(work.conversion)

    def catalog(self, merged: Iterable[Implementation]) -> Catalog:
        for span in merged:
            self._catalog.add(span.backend, bits_of(span.nodes), span.rule_name)
        return self._catalog

    def candidate_keys(self, merged: Sequence[Implementation]) -> list[str]:
        """Those that a backend refused are included."""
        catalog = self.catalog(merged)
        invited = (item.key for item in catalog if item.backend in catalog.competitors)
        return list({*(item.key for item in self._baselines), *invited, *catalog.refusals})

    def search_keys(self, merged: Sequence[Implementation]) -> list[str]:
        """The candidates', and those of the conversions and fallback nodes that a cover might need."""
        return list({*self.candidate_keys(merged), *self._conversions, *(item.key for item in self._catalog)})

    def unchanged_keys(self, stored: Sequence[Sequence[Measurement]]) -> set[str]:
        """Given the rows of each of some `search_keys`, the keys whose kernels would be emitted alike now."""
        refused = (item for item, _ in self._catalog.refusals.values())
        items = self._conversions | {item.key: item for item in (*refused, *self._catalog)}
        digests = self._workload.open(KernelBench).digests
        return {rows[0].key for rows in stored if digests(items[rows[0].key]).match(rows)}

    def refusals(self, costs: Costs) -> list[Measurement]:
        describe, refused = self._workload.open(KernelBench).describe, self._catalog.refusals.values()
        return [describe(item, {}, Outcome.UNSUPPORTED, why) for item, why in refused if item.key not in costs]

    def baselines(self) -> list[tuple[Implementation, str | None]]:
        """Each with the reason why it may be timed but must not be the plan, if there is one."""
        return [(baseline, self._objection(baseline.backend)) for baseline in self._baselines]

    def last_resort(self) -> Implementation:
        work = self._workload
        if work.constraints and self._objection(FALLBACK):
            nodes = listed(work.graph, work.constraints.nodes)
            raise BadInputError(f"no plan that obeys the pins and exclusions on {nodes} runs and is right; relax them")
        if objection := work.boundary.objection:
            raise BadInputError(
                f"no plan runs and is right, given that {objection}; drop --layout, or install a compiler"
            )
        return work.baseline(FALLBACK)

    def next_round(self, kind: Round, merged: Sequence[Implementation], costs: Costs) -> RoundPlan:
        spans: list[Implementation] = []
        if kind is Round.FIRST_COVERS:
            wanted = [*self._baselines, *_by_total(self._first_steps, lambda step: step.cost_us)]
        elif kind is Round.RIVALS:
            wanted = self._rivals(costs)
        else:
            covers = self.cheapest_covers(merged, costs, {})
            spans = list(dict.fromkeys(span for cover in covers for span in self._merged_spans(cover)))
            wanted = [*(step.implementation for cover in covers for step in cover.steps), *spans]
        plans = [[item.key] for item in self._baselines] + [[s.key for s in each.steps] for each in self.first_covers]
        best_us = min((_total_us(plan, costs) for plan in plans), default=math.inf)
        return RoundPlan(
            missing=[item for item in _distinct(wanted) if item.key not in costs],
            new_spans=[span for span in spans if span not in merged],
            best_us=best_us if best_us < math.inf else None,
        )

    def cheapest_covers(
        self, merged: Sequence[Implementation], costs: Costs, corrections: Mapping[str, float]
    ) -> list[Partitioning]:
        """A conservative cover, then the cheapest. The conservative one keeps to the first covers unless a rival is
        clearly better, and avoids runtimes.
        """
        if not self._favourites and self._workload.graph.nodes:
            return []
        catalog, first = self.catalog(merged), {step.implementation for step in self._first_steps}

        def usable(item: Implementation) -> bool:
            cost = costs.get(item.key)
            return cost.outcome == Outcome.OK if cost else len(item.nodes) == 1 or item in first

        def price(item: Implementation, conservative: bool) -> Price:
            aversions = [Aversion.RUNTIME] * (is_runtime(item.backend) and (conservative or self._has_table(item)))
            aversions += [Aversion.UNINVITED] * (item.backend not in catalog.competitors)
            if item.key not in costs:
                return catalog.choices[item].cost, [*aversions, Aversion.UNMEASURED]
            doubt = _DRIFT if conservative and item not in first else 1
            return corrections.get(item.key, costs[item.key].cost_us) * doubt, aversions

        found: list[Partitioning] = []
        for conservative in (True, False):
            cover = self.cheapest({item: price(item, conservative) for item in filter(usable, catalog)}, costs)
            if cover and not any(map(cover.same_as, found)):
                found.append(cover)
        return found

    def cheapest(self, prices: Mapping[Implementation, Price], costs: Costs) -> Partitioning | None:
        graph, boundary, estimates = self._workload.graph, self._workload.boundary, self._catalog.choices

        def conversion(tensor: str, source: Hashable, target: Hashable) -> Partition | None:
            estimate = copy_estimate(2 * graph.types[tensor].nbytes)
            return (
                at_best_schedule(self._conversion(tensor, source, target), costs, estimate) if self._converts else None
            )

        def conversion_cost(tensor: str, source: Hashable, target: Hashable) -> float | None:
            step = conversion(tensor, source, target)
            return step.cost_us if step else None

        items, unit = list(prices), max((cost for cost, _ in prices.values()), default=0) + _LAUNCH_PENALTY_US
        choices = [
            replace(
                estimates[item],
                cost=cost + _LAUNCH_PENALTY_US + unit * len(item.nodes) * sum(_RANK_STEP**rank for rank in aversions),
            )
            for item, (cost, aversions) in prices.items()
        ]
        if not (solution := solve_with_ends(graph, choices, conversion_cost, boundary.allowed)):
            return None
        cover, ends = solution
        partitions = [at_best_schedule(items[i], costs, estimates[items[i]].cost) for i in cover.chosen]
        conversions = [conversion(each.tensor, each.source, each.target) for each in cover.conversions]
        return Partitioning(
            tuple(filter(None, partitions)), tuple(filter(None, conversions)), boundary.by_position(ends)
        )

    def _has_table(self, item: Implementation) -> bool:
        """A runtime would copy all of a large table, where a generated kernel reads a few rows from the plan's file."""
        graph = self._workload.graph
        tables = (graph.nodes[index].inputs[0] for index in item.nodes if graph.nodes[index].kind == "Gather")
        return any(name in graph.constants and graph.constants[name].nbytes > _LARGE_TABLE_BYTES for name in tables)

    def _takes_sizes(self, backend: str) -> bool:
        return not self._workload.graph.symbols or takes_ranges(get_backend(backend))

    def _require_candidates(self) -> None:
        graph = self._workload.graph
        cover = solve(graph, list(self._catalog.choices.values()), lambda *_: 0.0)
        if not isinstance(cover, Cover):
            bare = cover.uncovered
            reasons = (f"{item.backend}: {why}" for item, why in self._catalog.rejected if item.nodes == (bare[0],))
            raise BadInputError(
                f"no backend is left for {listed(graph, bits_of(bare))} ({'; '.join(reasons)}); "
                "relax the pins or exclusions"
            )

    def _objection(self, backend: str) -> str | None:
        work, everything = self._workload, (1 << len(self._workload.graph.nodes)) - 1
        if objection := (
            work.constraints.objection(backend, everything)
            or spec_refusal(work.specs, work.graph, backend, everything)
            or work.boundary.objection
        ):
            return objection
        try:
            get_backend(backend).layouts(work.graph, [{}], work.target)
        except UnsupportedError as error:
            return str(error)
        return None

    @cached_property
    def _conversions(self) -> dict[str, Implementation]:
        """One for each key."""
        orders: dict[str, set[Order | None]] = defaultdict(lambda: {None})
        for choice in self._catalog.choices.values():
            for tensor, order in choice.layouts.items():
                orders[tensor].add(order)  # type: ignore[arg-type]
        for tensor, allowed in self._workload.boundary.allowed.items():
            orders[tensor].update(allowed)
        pairs = ((tensor, *pair) for tensor in orders for pair in itertools.permutations(orders[tensor], 2))
        return {item.key: item for item in itertools.starmap(self._conversion, pairs)} if self._converts else {}

    @cached_property
    def first_covers(self) -> list[Partitioning]:
        def aversions(backend: str, favourite: str) -> list[Aversion]:
            if backend in (favourite, *self._kernel_backends):
                return [Aversion.OTHER_KERNELS] * (backend != favourite)
            return [Aversion.RUNTIME if backend == FALLBACK else Aversion.OTHER_RUNTIME]

        choices = self._catalog.choices.items()
        covers = (
            self.cheapest({item: (choice.cost, aversions(item.backend, name)) for item, choice in choices}, {})
            for name in self._favourites
        )
        return [cover for cover in covers if cover]

    @property
    def _first_steps(self) -> list[Partition]:
        return [step for cover in self.first_covers for step in cover.steps]

    def _rivals(self, costs: Costs) -> list[Implementation]:
        """Other layouts and backends for the same nodes come first, then a fusion's pieces, then its single nodes."""
        catalog, flow = self._catalog, Dataflow(self._workload.graph)
        timed = [step for step in self._first_steps if step.implementation.kind == "partition" and step.key in costs]
        timed = [step for step in timed if not self._is_long_shot(step.implementation)]
        slowest = _by_total(timed, lambda step: costs[step.key].cost_us)
        divisible = [item for item in slowest if costs[item.key].cost_us >= _WORTH_SPLITTING_US]
        leads = self._leads(costs)
        places = [
            (backend, bits_of(item.nodes))
            for rank, item in enumerate(slowest)
            for backend in catalog.competitors
            if not (leads and is_runtime(backend) and rank >= _CHALLENGED_WHEN_LEADING)
        ]
        places += [place for item in slowest for place in self._deferred_residual(item)]
        places += [(item.backend, bits) for item in divisible for bits in self._pieces(item, flow)]
        places += [(item.backend, 1 << node) for item in divisible for node in item.nodes]
        first = {step.key for step in self._first_steps}
        rivals = _distinct(item for place in places for item in catalog.at(*place) if item.key not in first)
        return [item for item in rivals if not self._is_long_shot(item)][: _MOST_RIVAL_KEYS // (1 + leads)]

    def _leads(self, costs: Costs) -> bool:
        """Whether a first cover on a CPU already beats every runtime. Its rivals then seldom win."""
        totals = [_total_us([item.key], costs) for item in self._baselines]
        own = min((_total_us([step.key for step in each.steps], costs) for each in self.first_covers), default=math.inf)
        return self._workload.target.device.kind == "cpu" and own < min(totals, default=0) < math.inf

    def _is_long_shot(self, item: Implementation) -> bool:
        return is_long_shot(item, self._workload, self._catalog)

    def _deferred_residual(self, item: Implementation) -> list[tuple[str, int]]:
        """A library's call without its last sum, and that sum with the normalisation that follows it."""
        graph, generator, last = self._workload.graph, self._workload.generator, item.nodes[-1]
        if item.backend == generator or is_runtime(item.backend) or graph.nodes[last].kind != "Add":
            return []
        readers = graph.consumers.get(graph.nodes[last].outputs[0], ())
        after = [(generator, 1 << last | 1 << n) for n in readers if graph.nodes[n].kind == "LayerNormalization"]
        return [(item.backend, bits_of(item.nodes[:-1])), *after] if after else []

    def _pieces(self, item: Implementation, flow: Dataflow) -> list[int]:
        """Each product with what follows it, and then what is left: a merge undone, or a prologue set apart."""
        graph, nodes = self._workload.graph, bits_of(item.nodes)
        anchors = [index for index in item.nodes if multiplies_of(graph, graph.nodes[index])]
        pieces = [1 << index | flow.descendants[index] & nodes for index in anchors]
        return [*pieces, nodes & ~reduce(or_, pieces, 0)]

    def _merged_spans(self, cover: Partitioning) -> list[Implementation]:
        graph, catalog, holders = self._workload.graph, self._catalog, self._workload.open(Bodies).holders

        def group(part: Partition) -> str | None:
            lone = any(graph.nodes[index].random or index in holders for index in part.nodes)
            return part.backend if is_runtime(part.backend) and not lone else None

        before = [(bits_of(part.nodes), group(part)) for part in cover.partitions]
        spans = [span for span in coalesce(graph, before, catalog.may_merge) if span not in before]
        return [item for bits, name in spans for item in catalog.add(str(name), bits, f"{name}.merged")]


def _total_us(keys: Iterable[str], costs: Costs) -> float:
    return sum(costs[key].cost_us if key in costs and costs[key].outcome == Outcome.OK else math.inf for key in keys)


def _distinct(items: Iterable[Implementation]) -> list[Implementation]:
    """The first with each key."""
    first: dict[str, Implementation] = {}
    for item in items:
        first.setdefault(item.key, item)
    return list(first.values())


def _by_total(steps: Sequence[Partition], cost: Callable[[Partition], float]) -> list[Implementation]:
    """The first with each key, in order of what all that key's steps cost together."""
    totals: dict[str, float] = defaultdict(float)
    for step in steps:
        totals[step.key] += cost(step)
    return sorted(_distinct(step.implementation for step in steps), key=lambda item: -totals[item.key])
