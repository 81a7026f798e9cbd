"""Tunes a model at each combination of its sizes and in each band of its ranges, and saves one plan for them all."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from pydantic import BaseModel, Field

from intarsia.errors import BadInputError
from intarsia.tuning.bands import BandPlanner
from intarsia.tuning.bodies import Bodies
from intarsia.tuning.cost_store import CostStore
from intarsia.tuning.packing import Packings
from intarsia.tuning.records import Batch, BodyPlace, Cost, Partitioning, SavedPlan, SizeChoice, Tuned, TunedBody
from intarsia.tuning.request import BodyRequest, ModelRequest, Opener
from intarsia.tuning.saving import PlanWriter
from intarsia.tuning.scheduler import Scheduler
from intarsia.tuning.survey import survey
from intarsia.tuning.tuner import Tuner, TunerState


class SizesState(BaseModel):
    """Sizes are tuned from the last to the first, so that the one which the result describes is at hand at the end."""

    choices: list[SizeChoice] = []
    packings: dict[int, Packings] = {}  # by position: those that the bands tuned before it chose
    tuned: list[Tuned] = []  # of the last sizes, in their own order
    costs: dict[str, Cost] = {}  # of those sizes, to explain them by
    layouts: dict[str, str] = {}  # as the first size that was tuned chose them, for all to keep
    paths: list[tuple[BodyPlace, ...]] | None = None  # to the bodies at the current size, in the order of their tuning
    bodies: list[Partitioning | None] = []  # of the first of those; None where a runtime was faster
    current: TunerState = Field(default_factory=TunerState)


class SizesTuner:
    def __init__(
        self, request: ModelRequest, opener: Opener, store: CostStore, scheduler: Scheduler, state: SizesState
    ) -> None:
        self._request, self._open, self._store, self._scheduler, self._state = request, opener, store, scheduler, state
        if not state.choices:
            state.choices = opener(request).open(BandPlanner).choices()
        self._sizes = state.choices

    def tune(self) -> SavedPlan:
        state = self._state
        while self._position:
            self._tune_bodies()
            tuner = self._tuner()
            tuned = tuner.tune()
            state.costs |= tuner.costs()
            state.layouts = state.layouts or self._writer().boundary_modes(tuned.verdict.winner)
            if self._sizes[self._position].band:
                earlier = state.packings.get(self._position, {})
                state.packings[self._position - 1] = {**self._writer().packings(tuned.verdict.winner), **earlier}
            state.tuned, state.current, state.paths, state.bodies = [tuned, *state.tuned], TunerState(), None, []
            self._scheduler.checkpoint("prepare")
        self._tune_bodies()
        tuner, others = self._tuner(), [(self._at(n), tuned) for n, tuned in enumerate(state.tuned, 1)]
        return self._writer().save(tuner.tune(), {**state.costs, **tuner.costs()}, others)

    def _tune_bodies(self) -> None:
        state = self._state
        if state.paths is None:
            workload = self._open(self._at(self._position))
            state.paths = []
            if workload.open(Bodies).count():
                survey(workload)  # which refuses a model whose loops do not end
                state.paths = workload.open(Bodies).paths()
        while self._path:
            winner = None
            with suppress(BadInputError):  # a branch need not work on a sample that does not take it
                winner = self._tuner().tune().verdict.winner
            state.bodies.append(None if winner is None or winner.baseline else winner)
            state.current = TunerState()

    @property
    def _path(self) -> tuple[BodyPlace, ...]:
        """To the body that is being tuned. Empty for the model itself."""
        return next(iter((self._state.paths or [])[len(self._state.bodies) :]), ())

    def measure_batch(self, batch: Batch) -> None:
        self._tuner().measure_batch(batch)

    @property
    def _position(self) -> int:
        return len(self._sizes) - 1 - len(self._state.tuned)

    def _at(self, position: int) -> ModelRequest:
        options, layouts = self._request.options, self._state.layouts
        options = options.model_copy(update={"layouts": layouts}) if layouts else options
        return replace(
            self._request, options=options, sizes=self._sizes[position], packings=self._state.packings.get(position, {})
        )

    def _writer(self) -> PlanWriter:
        return self._open(self._at(self._position)).open(PlanWriter)

    def _tuner(self) -> Tuner:
        """Each size has an equal share of the budget, and passes on what it leaves."""
        request, count, budget = self._at(self._position), len(self._sizes), self._request.options.budget
        share = None if budget is None else budget * (count - self._position) / count
        label = f" ({request.sizes})" * (count > 1)
        state, path = self._state, self._path
        done = zip(state.paths or (), state.bodies, strict=False)
        bodies = [TunedBody(inner[-1], winner) for inner, winner in done if winner and inner[:-1] == path]
        if path:
            label += f" (body {len(state.bodies) + 1} of {len(state.paths or ())})"
        workload = self._open(BodyRequest(request, path) if path else request)
        return Tuner(workload, self._store, self._scheduler, state.current, share, label, bodies)
