"""Tunes a model at each combination of its sizes and in each band of its ranges, and saves one plan for them all."""

from __future__ import annotations

from dataclasses import replace

from pydantic import BaseModel, Field

from intarsia.tuning.bands import BandPlanner
from intarsia.tuning.cost_store import CostStore
from intarsia.tuning.packing import Packings
from intarsia.tuning.records import Batch, Cost, SavedPlan, SizeChoice, Tuned
from intarsia.tuning.request import ModelRequest, Opener
from intarsia.tuning.saving import PlanWriter
from intarsia.tuning.scheduler import Scheduler
from intarsia.tuning.tuner import Tuner, TunerState


class SizesState(BaseModel):
    """Sizes are tuned from the last to the first, so that the one which the result describes is at hand at the end."""

    choices: list[SizeChoice] = []
    packings: dict[int, Packings] = {}  # by position: those that the bands tuned before it chose
    tuned: list[Tuned] = []  # of the last sizes, in their own order
    costs: dict[str, Cost] = {}  # of those sizes, to explain them by
    layouts: dict[str, str] = {}  # as the first size that was tuned chose them, for all to keep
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
            tuner = self._tuner()
            tuned = tuner.tune()
            state.costs |= tuner.costs()
            state.layouts = state.layouts or self._writer().boundary_modes(tuned.verdict.winner)
            if self._sizes[self._position].band:
                earlier = state.packings.get(self._position, {})
                state.packings[self._position - 1] = {**self._writer().packings(tuned.verdict.winner), **earlier}
            state.tuned, state.current = [tuned, *state.tuned], TunerState()
            self._scheduler.checkpoint("prepare")
        tuner, others = self._tuner(), [(self._at(n), tuned) for n, tuned in enumerate(state.tuned, 1)]
        return self._writer().save(tuner.tune(), {**state.costs, **tuner.costs()}, others)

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
        return Tuner(self._open(request), self._store, self._scheduler, self._state.current, share, label)
