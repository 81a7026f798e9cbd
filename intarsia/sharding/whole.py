"""The whole model of a sharded job, as the child process keeps it open while it tunes the models of its shards."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from intarsia.backends.registry import FALLBACK, GENERATORS, get_backend
from intarsia.errors import UnsupportedError
from intarsia.frontend.annotations import read_constraints
from intarsia.frontend.stablehlo.files import is_stablehlo
from intarsia.graph.ir import Array
from intarsia.graph.structure import digest
from intarsia.jobs import Outcome
from intarsia.layout.mesh import Mesh
from intarsia.layout.placement import Placement, parse_placement, placement_text
from intarsia.measure.keys import cost_key
from intarsia.runtime.sharded.moves import SILENT, Move
from intarsia.runtime.sharded.ranks import shortage
from intarsia.sharding.links import Links
from intarsia.sharding.local_model import LocalModel
from intarsia.sharding.problem import Problem
from intarsia.sharding.records import Outline, Placing, Probe
from intarsia.sharding.search import Choice, Prices, check_limit, choose
from intarsia.sharding.strategies import Strategy
from intarsia.tuning.catalog import estimate_us, is_runtime
from intarsia.tuning.contract import JobFiles
from intarsia.tuning.records import Costs, Job
from intarsia.tuning.subject import subject_of

VERDICT_VERSION = 1
# Ranks that send also wait for each other, which no timing alone shows. And a search picks up noise in its costs.
_CLEAR_GAIN = 1.15


@dataclass(frozen=True)
class Trial:
    """How one strategy's cost is found."""

    backend: str
    key: str


class Whole:
    def __init__(self, job: Job) -> None:
        assert job.options.mesh is not None
        self.subject, self.options = subject_of(job), job.options
        self.mesh = Mesh.parse(job.options.mesh)
        self.annotations = read_constraints(job.files.model, self.mesh)
        graph, placed = self.subject.graph, job.options.placements
        self.problem = Problem(graph, self.mesh, self.annotations, placed, keeps_inputs=is_stablehlo(job.files.model))
        self.links = Links(self.subject.target, self.mesh, job.options.links, self.problem.exchanges)
        self._names = list(
            dict.fromkeys([*graph.inputs, *(n for x in graph.nodes for n in x.reads + x.writes), *graph.outputs])
        )
        self._numbers = {name: number for number, name in enumerate(self._names)}

    @cached_property
    def trials(self) -> dict[Strategy, Trial]:
        """A node whose shapes are not known has only one strategy, so its cost changes nothing."""
        strategies = dict.fromkeys(strategy for options in self.problem.strategies for strategy in options)
        return {s: self._trial(s) for s in strategies if s.local.is_static(s.local.nodes[0]) and _exchangeable(s)}

    def _trial(self, strategy: Strategy) -> Trial:
        """In the backend likeliest to run it in the end: a library, or else the generator, or else a runtime."""
        subject, local = self.subject, strategy.local
        generator = GENERATORS[subject.target.device.kind]
        for name in [
            *sorted(subject.competitors, key=lambda n: (is_runtime(n), n == generator, n != FALLBACK)),
            FALLBACK,
        ]:
            try:
                if get_backend(name).layouts(local, [{}], subject.target):
                    break
            except UnsupportedError:
                continue
        plain = (None,) * len(local.inputs + local.outputs)
        return Trial(name, cost_key(strategy.structure, plain, name, subject.versions[name], subject.target))

    def outline(self, survey_key: str) -> Outline:
        problem, options = self.problem, self.options
        check_limit(problem, options.memory_limit)
        probes: dict[str, Probe] = {}
        for index, strategies in enumerate(problem.strategies):
            for number, strategy in enumerate(strategies):
                if strategy in self.trials:
                    probes.setdefault(self.trials[strategy].key, (index, number))
        wishes = [
            {self._numbers[name]: str(pin) for name, pin in problem.pins.items() if name in self._numbers},
            {self._numbers[name]: placement_text(p) for name, p in problem.hints.items() if name in self._numbers},
            {name: link.model_dump() for name, link in options.links.items()},
            bool(problem.kept_inputs),
        ]
        host = [shortage(self.subject.target, self.mesh.size) is None, list(self.links.keys.values())]
        key = digest([VERDICT_VERSION, survey_key, str(self.mesh), wishes, options.memory_limit, host])
        return Outline(verdict_key=key, probes=probes, collective_keys=list(self.links.keys.values()))

    def place(self, costs: Costs) -> Placing:
        start, problem, limit = time.perf_counter(), self.problem, self.options.memory_limit
        known = {s: costs[t.key] for s, t in self.trials.items() if t.key in costs}
        compute = {s: known[s].cost_us for s in known if known[s].outcome == Outcome.OK}
        guessed = {s: estimate_us(s.local, {}, {}) for s in self.trials if s not in compute}
        notes = [f"{len(guessed)} costs of ops at shard shapes were estimated, not measured."] * bool(guessed)
        compute |= guessed
        prices = Prices(lambda strategy: compute.get(strategy, 0), self.links.prices(costs))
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
        return Placing(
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

    def choice(self, placing: Placing) -> Choice:
        def read(text: str) -> Placement:
            return parse_placement(text, partial=True)

        homes, delivered = ({self._names[n]: read(p) for n, p in d.items()} for d in (placing.homes, placing.delivered))
        moves = {self._names[n]: [Move(*map(read, move)) for move in chain] for n, chain in placing.moves.items()}
        return Choice(placing.strategies, homes, delivered, moves, placing.cost_us, placing.gap)

    def save(self, model: LocalModel, files: JobFiles, tensors: Sequence[str] = ()) -> None:
        """`tensors` are those that later models will need, so that the reference runs only once for all."""
        subject = self.subject
        subject.values.ensure(
            {*tensors, *(tensor for tensor, _ in model.inputs.values())} - subject.graph.constants.keys()
        )

        def value_of(tensor: str) -> Array:
            return (
                subject.graph.constants[tensor] if tensor in subject.graph.constants else subject.values.operand(tensor)
            )

        model.save(files, value_of)


def _exchangeable(strategy: Strategy) -> bool:
    return all(strategy.local.types[name].exchangeable for name in strategy.local.inputs + strategy.local.outputs)


_open: dict[str, Whole] = {}


def whole_of(job: Job) -> Whole:
    if job.id not in _open or not job.files.scratch.exists():
        forget()
        job.files.scratch.mkdir(parents=True, exist_ok=True)
        _open[job.id] = Whole(job)
    return _open[job.id]


def forget() -> None:
    _open.clear()
