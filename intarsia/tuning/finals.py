"""Checks whole plans end to end, times them, and finds the partition at fault in one that fails."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from intarsia.backends.registry import get_backend
from intarsia.errors import BadInputError, IntarsiaError, UnsupportedError
from intarsia.graph.mapped import release_pages
from intarsia.jobs import Measurement, Outcome
from intarsia.layout.order import laid_out
from intarsia.measure.timing import Timing, race
from intarsia.runtime.engine import Accelerator
from intarsia.runtime.lanes import spread
from intarsia.runtime.plan import LoadedRoute
from intarsia.tuning.building import build, plan_data
from intarsia.tuning.catalog import spec_refusal
from intarsia.tuning.records import Finalist, Pick
from intarsia.tuning.subject import Subject
from intarsia.tuning.trials import Trial, describe, schedule_space

_PROFILE_RUNS = 5


@dataclass(frozen=True)
class Check:
    error: float
    passed: bool
    detail: str
    in_context_us: dict[str, float]  # by key
    has_branches: bool = False  # that the device could run side by side


@dataclass(frozen=True)
class Raced:
    timing: Timing
    in_context_us: dict[str, float]  # by key


class _Contestant:
    """A finalist, loaded as a saved plan would be."""

    def __init__(self, subject: Subject, finalist: Finalist) -> None:
        built = build(subject, finalist)
        self.route = LoadedRoute(built.route, plan_data(subject, finalist, built.route), subject.target)
        release_pages()
        self._keys, self._picks = built.keys, Counter(pick.proposal.key for pick in finalist.picks)
        orders = subject.boundary.by_name(finalist.orders)
        self._inputs = [laid_out(subject.sample[name], orders.get(name)) for name in subject.graph.inputs]
        self.has_branches = isinstance(subject.engine, Accelerator) and spread(built.route.steps).branched
        self.profiles: list[list[float]] = []

    def run(self) -> None:
        self.route.run(self._inputs)

    def profile(self) -> None:
        self.profiles.append([])
        self.route.run(self._inputs, self.profiles[-1])

    def in_context_us(self) -> dict[str, float]:
        """The mean over a key's picks of their median times. A Concat written in place takes none."""
        if not self.profiles:
            return {}
        costs = dict.fromkeys(self._picks, 0.0)
        for key, median in zip(self._keys, np.median(self.profiles, axis=0), strict=True):
            costs[key] += float(median) / self._picks[key]
        return costs


def check(subject: Subject, finalist: Finalist, profile: bool) -> Check:
    graph, contestant = subject.graph, _Contestant(subject, finalist)
    try:
        found = [
            subject.answers.compare(
                dict(zip(graph.outputs, contestant.route.run([sample[n] for n in graph.inputs]), strict=True)), expected
            )
            for sample, expected in subject.answers.cases
        ]
    except BadInputError as error:
        return Check(math.inf, False, str(error), {})
    worst = max(found, key=lambda item: item.error)
    for _ in range(_PROFILE_RUNS * profile):
        contestant.profile()
    return Check(
        worst.error,
        worst.error <= subject.answers.tolerance,
        worst.detail,
        contestant.in_context_us(),
        contestant.has_branches,
    )


def time_plans(subject: Subject, plans: Sequence[Finalist]) -> list[Raced]:
    contestants = {str(number): _Contestant(subject, plan) for number, plan in enumerate(plans)}
    runners = {name: contestant.run for name, contestant in contestants.items()}

    def take(between: Callable[[], None]) -> list[Timing]:
        def after_turn(name: str) -> None:
            between()
            contestants[name].profile()

        for contestant in contestants.values():
            contestant.profiles.clear()
        return list(race(runners, after_turn).values())

    timings = zip(subject.timed(take), contestants.values(), strict=True)
    return [Raced(timing, contestant.in_context_us()) for timing, contestant in timings]


def unfit_reason(subject: Subject, backend: str) -> str | None:
    """Why a baseline may be timed but must not be the plan."""
    everything = (1 << len(subject.graph.nodes)) - 1
    if objection := subject.constraints.objection(backend, everything) or spec_refusal(
        subject.specs, subject.graph, backend, everything
    ):
        return objection
    if subject.boundary.objection:
        return subject.boundary.objection
    try:
        get_backend(backend).layouts(subject.graph, [{}], subject.target)
    except UnsupportedError as error:
        return str(error)
    return None


def blame(subject: Subject, finalist: Finalist) -> list[Measurement]:
    """Run each partition alone on this model's own values. If none is wrong alone, the least accurate is blamed."""
    graph = subject.graph
    worst: list[tuple[float, str, Pick]] = []
    tensors = {name for pick in finalist.partitions for side in graph.boundary(pick.proposal.nodes) for name in side}
    for sample, _ in subject.answers.cases:
        values = subject.values_for(sample, "blame")
        values.ensure(tensors)
        for pick in finalist.partitions:
            try:
                found = Trial.of(subject, pick.proposal, values).load(subject.compile(pick.proposal, pick.schedule))[1]
                worst.append((found.error, found.detail, pick))
            except IntarsiaError as error:
                worst.append((math.inf, str(error), pick))
    guilty = [item for item in worst if item[0] > subject.answers.tolerance] or sorted(
        worst, key=lambda item: -item[0]
    )[:1]
    return [
        describe(subject, pick.proposal, schedule, Outcome.WRONG, f"the plan was wrong, and here {detail}")
        for _, detail, pick in guilty
        for schedule in [pick.schedule or {}, *schedule_space(subject, pick.proposal).schedules]
    ]
