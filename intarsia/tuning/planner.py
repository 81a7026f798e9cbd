"""Decides what to measure next, and which plans to race.

Measuring every candidate would take hours. The first wave is, for each kernel backend, the cover that moves the
fewest bytes. The second holds rivals for its dearest partitions. Later waves hold whatever the cheapest cover
still lacks: stand-ins for candidates that failed, conversions, and merged spans of one runtime.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cache, cached_property, lru_cache, reduce
from operator import or_

from intarsia.backends.registry import FALLBACK, GENERATORS
from intarsia.errors import BadInputError
from intarsia.jobs import Outcome
from intarsia.layout.order import Order
from intarsia.measure.work import multiplies_of
from intarsia.rules import bits_of
from intarsia.rules.dataflow import Dataflow
from intarsia.search import Cover, coalesce, solve
from intarsia.search.ends import solve_with_ends
from intarsia.tuning.catalog import Catalog, Entry, copy_estimate, is_runtime
from intarsia.tuning.constraints import listed
from intarsia.tuning.records import Costs, Finalist, Pick, Proposal, Wave
from intarsia.tuning.subject import Subject

_MOST_RIVAL_KEYS = 72
_WORTH_SPLITTING_US = 10
_DRIFT = 1.5  # rivals are timed later than the first covers, and a shared machine's speed wanders this much
_LAUNCH_PENALTY_US = 0.5  # so that noise does not split a fusion
# Surcharges for each node, in microseconds. Each outweighs any difference in the costs below it.
_OTHER_KERNELS = 1e3
_DISFAVOURED = 1e5
_UNMEASURED = 1e6
_UNINVITED = 1e7


class Planner:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self.catalog = Catalog(
            subject.graph,
            subject.target,
            subject.versions,
            subject.competitors,
            subject.specs,
            subject.constraints,
            subject.boundary,
        )
        self.baselines = [subject.baseline(name) for name in subject.competitors if is_runtime(name)]
        self._kernel_backends = [name for name in subject.competitors if not is_runtime(name)]
        # A runtime gets a cover of its own only where it cannot simply take the whole model.
        self._favourites = list(dict.fromkeys([*self._kernel_backends, *(spec.backend_name for spec in subject.specs)]))
        if subject.constraints or subject.boundary.objection:
            self._favourites = self._favourites or subject.competitors
            self._require_candidates()
        self._flow = Dataflow(subject.graph)
        self._conversion = cache(subject.conversion)

    def _require_candidates(self) -> None:
        graph = self._subject.graph
        cover = solve(graph, [entry.choice(entry.estimate_us) for entry in self.catalog], lambda *_: 0.0)
        if not isinstance(cover, Cover):
            bare = cover.uncovered
            reasons = (f"{p.backend}: {why}" for p, why in self.catalog.rejected if p.nodes == (bare[0],))
            raise BadInputError(
                f"no backend is left for {listed(graph, bits_of(bare))} ({'; '.join(reasons)}); "
                "relax the pins or exclusions"
            )

    def keys(self) -> list[str]:
        """Of all candidates, those that a backend refused included."""
        invited = (entry.proposal.key for entry in self.catalog if entry.proposal.backend in self.catalog.competitors)
        return list(dict.fromkeys([*(item.key for item in self.baselines), *invited, *self.catalog.refusals]))

    def related_keys(self) -> list[str]:
        """Of the conversions and the fallback nodes that a cover might need."""
        orders: dict[str, set[Order | None]] = defaultdict(lambda: {None})
        for entry in self.catalog:
            for tensor, order in entry.layouts.items():
                orders[tensor].add(order)
        for tensor, allowed in self._subject.boundary.allowed.items():
            orders[tensor].update(allowed)
        conversions = (
            self._conversion(tensor, *pair).key
            for tensor in orders
            for pair in itertools.permutations(orders[tensor], 2)
            if self._converts
        )
        return list({*conversions, *(entry.proposal.key for entry in self.catalog)})

    def restore(self, merged: Iterable[Proposal]) -> None:
        for proposal in merged:
            self.catalog.add(proposal.backend, bits_of(proposal.nodes), proposal.rule_name)

    @property
    def _converts(self) -> bool:
        return GENERATORS[self._subject.target.device.kind] in self._subject.versions

    @cached_property
    def first_covers(self) -> list[Finalist]:
        def price(favourite: str) -> Callable[[Entry], float]:
            def priced(entry: Entry) -> float:
                backend, count = entry.proposal.backend, len(entry.proposal.nodes)
                surcharge = (
                    _OTHER_KERNELS if backend in self._kernel_backends else _DISFAVOURED * (1 + (backend != FALLBACK))
                )
                return entry.estimate_us + count * (0 if backend == favourite else surcharge)

            return priced

        covers = [self._cheapest(list(self.catalog), price(name), {}) for name in self._favourites]
        return [cover for cover in covers if cover]

    @property
    def _first_picks(self) -> list[Pick]:
        return [pick for cover in self.first_covers for pick in cover.picks]

    def first_wave(self, costs: Costs) -> Wave:
        picks = _by_total(self._first_picks, lambda pick: pick.cost_us)
        return self._wave([*self.baselines, *(pick.proposal for pick in picks)], costs)

    def rival_wave(self, costs: Costs) -> Wave:
        """Other layouts and backends for the same nodes come first, then a fusion's pieces, then its single nodes."""
        timed = [pick for pick in self._first_picks if pick.proposal.kind == "partition" and pick.proposal.key in costs]
        dearest = [pick.proposal for pick in _by_total(timed, lambda pick: costs[pick.proposal.key].cost_us)]
        rivals = [
            entry.proposal
            for proposal in dearest
            for backend in self.catalog.competitors
            for entry in self.catalog.at(backend, bits_of(proposal.nodes))
        ]
        divisible = [proposal for proposal in dearest if costs[proposal.key].cost_us >= _WORTH_SPLITTING_US]
        rivals += [e.proposal for p in divisible for bits in self._pieces(p) for e in self.catalog.at(p.backend, bits)]
        rivals += [e.proposal for p in divisible for node in p.nodes for e in self.catalog.at(p.backend, 1 << node)]
        first = {pick.proposal.key for pick in self._first_picks}
        distinct = {proposal.key: proposal for proposal in reversed(rivals) if proposal.key not in first}
        ranked = [distinct[key] for key in dict.fromkeys(item.key for item in rivals) if key in distinct]
        return self._wave(ranked[:_MOST_RIVAL_KEYS], costs)

    def _pieces(self, proposal: Proposal) -> list[int]:
        """Each product with what follows it, and then what is left: a merge undone, or a prologue set apart."""
        graph, nodes = self._subject.graph, bits_of(proposal.nodes)
        anchors = [index for index in proposal.nodes if multiplies_of(graph, graph.nodes[index])]
        pieces = [1 << index | self._flow.descendants[index] & nodes for index in anchors]
        return [*pieces, nodes & ~reduce(or_, pieces, 0)]

    def closing_wave(self, costs: Costs) -> tuple[Wave, list[Proposal]]:
        """What the best covers still lack, and the merged spans that were added to the catalog."""
        finalists = self.finalists(costs)
        merged = [proposal for finalist in finalists for proposal in self._merged(finalist)]
        return self._wave([*(pick.proposal for item in finalists for pick in item.picks), *merged], costs), merged

    def _merged(self, finalist: Finalist) -> list[Proposal]:
        graph = self._subject.graph

        def group(proposal: Proposal) -> str | None:
            lone = any(graph.nodes[index].random for index in proposal.nodes)
            return proposal.backend if is_runtime(proposal.backend) and not lone else None

        before = [(bits_of(pick.proposal.nodes), group(pick.proposal)) for pick in finalist.partitions]
        spans = [
            (bits, str(name))
            for bits, name in coalesce(graph, before, self.catalog.may_merge)
            if (bits, name) not in before
        ]
        return [entry.proposal for bits, name in spans for entry in self.catalog.add(name, bits, f"{name}.merged")]

    def _wave(self, proposals: Iterable[Proposal], costs: Costs) -> Wave:
        missing: dict[str, Proposal] = {}
        for proposal in proposals:
            if proposal.key not in costs:
                missing.setdefault(proposal.key, proposal)
        tensors = [item.tensor for item in missing.values() if item.kind == "conversion"]
        for proposal in (item for item in missing.values() if item.kind == "partition"):
            tensors += [name for side in self._subject.graph.boundary(proposal.nodes) for name in side]
        plans = [[item] for item in self.baselines] + [[p.proposal for p in cover.picks] for cover in self.first_covers]
        known = [[costs.get(item.key) for item in plan] for plan in plans]
        totals = [
            sum(k.cost_us for k in plan if k) for plan in known if all(k and k.outcome == Outcome.OK for k in plan)
        ]
        return Wave(
            proposals=list(missing.values()), tensors=list(dict.fromkeys(tensors)), best_us=min(totals, default=None)
        )

    def finalists(self, costs: Costs, corrections: Mapping[str, float] | None = None) -> list[Finalist]:
        """A cautious cover, then the cheapest. The cautious one keeps to the first covers unless a rival is clearly
        better, and avoids runtimes, whose partitions flatter when timed alone.
        """
        if not self._favourites and self._subject.graph.nodes:
            return []
        stand_ins = {pick.proposal for pick in self._first_picks}
        usable = [
            entry
            for entry in self.catalog
            if (
                costs[entry.proposal.key].outcome == Outcome.OK
                if entry.proposal.key in costs
                else len(entry.proposal.nodes) == 1 or entry.proposal in stand_ins
            )
        ]

        def price(cautious: bool) -> Callable[[Entry], float]:
            def priced(entry: Entry) -> float:
                proposal = entry.proposal
                surcharge = _DISFAVOURED * (cautious and is_runtime(proposal.backend))
                surcharge += _UNINVITED * (proposal.backend not in self.catalog.competitors)
                if proposal.key not in costs:
                    return entry.estimate_us + (surcharge + _UNMEASURED) * len(proposal.nodes)
                cost = (corrections or {}).get(proposal.key, costs[proposal.key].cost_us)
                doubt = _DRIFT if cautious and proposal not in stand_ins else 1
                return cost * doubt + surcharge * len(proposal.nodes)

            return priced

        found: list[Finalist] = []
        for cautious in (True, False):
            finalist = self._cheapest(usable, price(cautious), costs)
            if finalist and not any(map(finalist.same_as, found)):
                found.append(finalist)
        return found

    def _cheapest(self, entries: Sequence[Entry], price: Callable[[Entry], float], costs: Costs) -> Finalist | None:
        graph = self._subject.graph

        def conversion(tensor: str, source: Hashable, target: Hashable) -> Pick | None:
            estimate = copy_estimate(2 * graph.types[tensor].nbytes)
            return pick_for(self._conversion(tensor, source, target), costs, estimate) if self._converts else None

        def conversion_cost(tensor: str, source: Hashable, target: Hashable) -> float | None:
            pick = conversion(tensor, source, target)
            return pick.cost_us if pick else None

        boundary, choices = self._subject.boundary, [e.choice(price(e) + _LAUNCH_PENALTY_US) for e in entries]
        if not (solution := solve_with_ends(graph, choices, conversion_cost, boundary.allowed)):
            return None
        cover, ends = solution
        partitions = [pick_for(entries[i].proposal, costs, entries[i].estimate_us) for i in cover.chosen]
        conversions = [conversion(item.tensor, item.source, item.target) for item in cover.conversions]
        return Finalist(
            partitions=tuple(filter(None, partitions)),
            conversions=tuple(filter(None, conversions)),
            orders=boundary.by_position(ends),
        )


def pick_for(proposal: Proposal, costs: Costs, estimate_us: float) -> Pick | None:
    """The proposal at its best schedule, or None if it is known to fail."""
    known = costs.get(proposal.key)
    if known is None:
        return Pick(proposal=proposal, schedule=None, cost_us=estimate_us, measured=False)
    if known.outcome != Outcome.OK:
        return None
    return Pick(proposal=proposal, schedule=dict(known.schedule or {}), cost_us=known.cost_us, measured=True)


def _by_total(picks: Sequence[Pick], cost: Callable[[Pick], float]) -> list[Pick]:
    """The first pick with each key, in order of what all that key's picks cost together."""
    totals: dict[str, float] = defaultdict(float)
    first: dict[str, Pick] = {}
    for pick in picks:
        totals[pick.proposal.key] += cost(pick)
        first.setdefault(pick.proposal.key, pick)
    return sorted(first.values(), key=lambda pick: -totals[pick.proposal.key])


@lru_cache(maxsize=1)
def planner_of(subject: Subject) -> Planner:
    return Planner(subject)
