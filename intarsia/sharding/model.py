"""The whole model of a sharded job: its strategies, its placements, and the workloads of its shards."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

from intarsia.backends.registry import FALLBACK, get_backend
from intarsia.errors import UnsupportedError
from intarsia.graph.structure import digest
from intarsia.jobs import JobOptions, Measurement, Outcome
from intarsia.layout.placement import Placement, parse_placement, placement_text
from intarsia.measure.keys import cost_key
from intarsia.runtime.sharded.moves import SILENT, Reshard
from intarsia.runtime.sharded.ranks import missing_resources
from intarsia.sharding.links import CollectiveBench
from intarsia.sharding.local_model import LocalModel, Placed
from intarsia.sharding.problem import PlacementProblem
from intarsia.sharding.records import Probe, ShardCostKeys, StoredAssignment
from intarsia.sharding.search import PlacementAssignment, PlacementCosts, check_limit, choose
from intarsia.sharding.staging import StagedModel
from intarsia.sharding.strategies import Strategy
from intarsia.tuning.catalog import estimate_us, is_runtime
from intarsia.tuning.records import Costs, Implementation
from intarsia.tuning.revalidation import KernelDigests
from intarsia.tuning.workload import Workload

VERDICT_VERSION = 3
# Ranks that send also wait for each other, which no timing alone shows. And a search picks up noise in its costs.
_CLEAR_GAIN = 1.15


class ShardedModel:
    def __init__(self, workload: Workload) -> None:
        self.workload, self.options, graph = workload, workload.options, workload.graph
        annotations, keeps_inputs = workload.model.annotations, bool(workload.model.module)
        assert annotations.mesh is not None
        self.mesh = annotations.mesh
        self.problem = PlacementProblem(
            graph, self.mesh, annotations, self.options.placements, keeps_inputs=keeps_inputs
        )
        self.links = CollectiveBench(workload.target, self.mesh, self.options.links, self.problem.exchanges)
        self._names = list(
            dict.fromkeys([*graph.inputs, *(n for x in graph.nodes for n in x.reads + x.writes), *graph.outputs])
        )
        self._numbers = {name: number for number, name in enumerate(self._names)}

    @cached_property
    def _implementations(self) -> dict[Strategy, Implementation]:
        """A node whose shapes are not known has only one strategy, so its cost changes nothing."""
        strategies = dict.fromkeys(strategy for options in self.problem.strategies for strategy in options)
        return {
            s: self._implementation(s) for s in strategies if s.local.is_static(s.local.nodes[0]) and _exchangeable(s)
        }

    def _implementation(self, strategy: Strategy) -> Implementation:
        """In the backend likeliest to run it in the end: a library, or else the generator, or else a runtime."""
        workload, local = self.workload, strategy.local
        generator = workload.generator
        for name in [
            *sorted(workload.competitors, key=lambda n: (is_runtime(n), n == generator, n != FALLBACK)),
            FALLBACK,
        ]:
            try:
                if get_backend(name).layouts(local, [{}], workload.target):
                    break
            except UnsupportedError:
                continue
        plain = (None,) * len(local.inputs + local.outputs)
        key = cost_key(strategy.structure, plain, name, workload.versions[name], workload.target)
        return Implementation("partition", name, f"{name}.{local.nodes[0].op}", (0,), plain, key)

    def outline(self, summary_key: str) -> ShardCostKeys:
        problem, options = self.problem, self.options
        check_limit(problem, options.memory_limit)
        probes: dict[str, Probe] = {}
        for index, strategies in enumerate(problem.strategies):
            for number, strategy in enumerate(strategies):
                if strategy in self._implementations:
                    probes.setdefault(self._implementations[strategy].key, (index, number))
        wishes = [
            {self._numbers[name]: str(pin) for name, pin in problem.pins.items() if name in self._numbers},
            {self._numbers[name]: placement_text(p) for name, p in problem.hints.items() if name in self._numbers},
            {name: link.model_dump() for name, link in options.links.items()},
            bool(problem.kept_inputs),
        ]
        host = [missing_resources(self.workload.target, self.mesh.size) is None, list(self.links.keys.values())]
        key = digest([VERDICT_VERSION, summary_key, str(self.mesh), wishes, options.memory_limit, host])
        return ShardCostKeys(verdict_key=key, probes=probes, collective_keys=list(self.links.keys.values()))

    def unchanged_keys(self, stored: Sequence[Sequence[Measurement]]) -> set[str]:
        work, regions = self.workload, {item.key: strategy.local for strategy, item in self._implementations.items()}
        digests = (KernelDigests(work.generator, regions[rows[0].key], {}, work.target) for rows in stored)
        return {rows[0].key for rows, each in zip(stored, digests, strict=True) if each.match(rows)}

    def place(self, costs: Costs) -> StoredAssignment:
        start, problem, limit = time.perf_counter(), self.problem, self.options.memory_limit
        known = {s: costs[t.key] for s, t in self._implementations.items() if t.key in costs}
        compute = {s: known[s].cost_us for s in known if known[s].outcome == Outcome.OK}
        guessed = {s: estimate_us(s.local, {}, {}) for s in self._implementations if s not in compute}
        notes = [f"{len(guessed)} costs of ops at shard shapes were estimated, not measured."] * bool(guessed)
        compute |= guessed
        prices = PlacementCosts(lambda strategy: compute.get(strategy, 0), self.links.prices(costs))
        choice = choose(problem, prices, limit)
        assert choice is not None, "the limit was checked"
        sends = any(problem.tensors[n].moves[move].kind not in SILENT for n in choice.moves for move in choice.moves[n])
        silent = choose(problem, prices, limit, silent=True) if sends else None
        if silent and silent.cost_us <= choice.cost_us * _CLEAR_GAIN:
            saving = silent.cost_us - choice.cost_us
            notes.append(
                f"Placements that send nothing were preferred, since others promised only {saving:.1f} us less."
            )
            choice = silent
        if choice.gap:
            notes.append(
                f"The placement search ran out of time; other placements may cost up to {choice.gap:.1%} less."
            )
        return StoredAssignment(
            strategies=choice.strategies,
            homes=self._numbered(choice.homes),
            delivered=self._numbered(choice.delivered),
            moves={
                self._numbers[name]: [(placement_text(move.source), placement_text(move.target)) for move in moves]
                for name, moves in choice.moves.items()
            },
            cost_us=choice.cost_us,
            gap=choice.gap,
            seconds=time.perf_counter() - start,
            notes=notes,
        )

    def _numbered(self, placements: Mapping[str, Placement]) -> dict[int, str]:
        return {self._numbers[name]: placement_text(placement) for name, placement in placements.items()}

    def assignment(self, placing: StoredAssignment) -> PlacementAssignment:
        def read(text: str) -> Placement:
            return parse_placement(text, partial=True)

        homes, delivered = ({self._names[n]: read(p) for n, p in d.items()} for d in (placing.homes, placing.delivered))
        moves = {self._names[n]: [Reshard(*map(read, move)) for move in chain] for n, chain in placing.moves.items()}
        return PlacementAssignment(placing.strategies, homes, delivered, moves, placing.cost_us, placing.gap)

    def time_collectives(self, keys: Sequence[str]) -> list[Measurement]:
        return self.links.measure(keys)

    def operands_of(self, probes: Sequence[Probe]) -> list[str]:
        return sorted({name for index, _ in probes for name in self.workload.graph.nodes[index].reads})

    def implementations(self, probes: Sequence[Probe]) -> list[Implementation]:
        """As they lie in the workload of these probes."""
        strategies = (self.problem.strategies[index][number] for index, number in probes)
        return [replace(self._implementations[each], nodes=(position,)) for position, each in enumerate(strategies)]

    def probe_workload(self, probes: Sequence[Probe], tensors: Sequence[str]) -> Workload:
        """The nodes at their shard shapes, side by side. With `tensors`, the reference runs once for all batches."""
        graph, model = self.workload.graph, LocalModel(self.workload.graph, self.mesh)

        def operand(suffix: str, placed: Placed) -> str:
            name = f"{placed[0]}{suffix}.{len(model.inputs) + len(model.weights)}"
            return model.weight(placed, name) if placed[0] in graph.constants else model.input(name, placed)

        for position, (index, number) in enumerate(probes):
            suffix = f" {position}"
            model.add(graph.nodes[index], self.problem.strategies[index][number], partial(operand, suffix), suffix)
            model.outputs += [name + suffix for name in graph.boundary([index])[1]]
        return self._workload_of(model, JobOptions(backends=self.options.backends), tensors)

    def rank_workload(self, placing: StoredAssignment) -> Workload:
        staging = StagedModel(self.problem, self.assignment(placing))
        asked = {name: str(mode) for name, mode in self.workload.model.annotations.modes.items()} | self.options.layouts
        # The first stage that reads an input chooses its order for all.
        layouts = {
            local: mode
            for name, mode in asked.items()
            for local in staging.local_names(name)[: 1 if mode == "auto" else None]
        }
        return self._workload_of(staging.model, self.options.model_copy(update={"layouts": layouts}))

    def _workload_of(self, local: LocalModel, options: JobOptions, tensors: Sequence[str] = ()) -> Workload:
        whole, constants = self.workload, self.workload.graph.constants
        whole.values.ensure({*tensors, *(tensor for tensor, _ in local.inputs.values())} - constants.keys())
        model = local.model(lambda name: constants[name] if name in constants else whole.values.operand(name))
        tolerance = None if whole.reference.quantised else whole.reference.tolerance
        options = options.model_copy(update={"tolerance": tolerance})
        return Workload(model, whole.target, options, whole.scratch)


def _exchangeable(strategy: Strategy) -> bool:
    return all(strategy.local.types[name].exchangeable for name in strategy.local.inputs + strategy.local.outputs)
