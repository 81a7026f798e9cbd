"""What every task of a job shares: the stored state, the way to the child process, and the known costs."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel

from intarsia.errors import BadInputError, IntarsiaError
from intarsia.isolation.child import ChildFailedError
from intarsia.jobs import Outcome, Progress, StageName
from intarsia.tuning import calls
from intarsia.tuning.contract import Advance, JobContext, Json, TaskKind
from intarsia.tuning.records import Costs, Job, Known, Proposal, Settled, Survey

T = TypeVar("T")

_STEP_SECONDS = 1800.0


def kernel_seconds() -> float:
    """How long one candidate may take to compile, check and time before it counts as hung."""
    return float(os.environ.get("INTARSIA_KERNEL_TIMEOUT", 120))


def _loop_seconds() -> float:
    return float(os.environ.get("INTARSIA_LOOP_TIMEOUT", 20))


class State(BaseModel):
    """Sizes are tuned from the last to the first, so that the one which the result describes is at hand at the end."""

    settled: list[Settled] = []
    layouts: dict[str, str] = {}  # as the first size that was tuned chose them, for all to keep
    earlier_keys: list[str] = []  # measured for the settled sizes
    best_us: float | None = None
    survey: Survey | None = None
    waves: int = 0  # planned so far
    wave_keys: list[str] = []
    tensors: list[str] = []  # whose reference values the current wave needs
    merged: list[Proposal] = []
    budget_exhausted: bool = False


class Stage:
    def __init__(self, context: JobContext) -> None:
        self.context = context
        self.state = state = State.model_validate(context.state)
        options = context.options.model_copy(update={"layouts": state.layouts}) if state.layouts else context.options
        variant = len(options.variants) - 1 - len(state.settled)
        self.job = Job(context.job_id, options, context.device, context.files, variant)

    def say(self, stage: StageName, message: str, done: int | None = None, total: int | None = None) -> None:
        variants = self.job.options.variants
        if len(variants) > 1:
            message += f" ({', '.join(f'{name}={size}' for name, size in variants[self.job.variant].items())})"
        self.context.report(Progress(stage=stage, message=message, done=done, total=total, best_us=self.state.best_us))

    def attempt(self, function: Callable[..., T], *arguments: Any, timeout: float = _STEP_SECONDS) -> T:
        """A call that the job can do without. Raises `ChildFailedError`."""
        return self.context.call(function, self.job, *arguments, timeout=timeout)

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        try:
            return self.attempt(function, *arguments)
        except ChildFailedError as error:
            step = function.__name__.replace("_", " ")
            raise IntarsiaError(f"the worker's child process failed in the step '{step}': {error}") from error

    def survey(self) -> Survey:
        loops = self.call(calls.open_model)
        if not loops:
            return self.call(calls.survey)
        try:
            return self.attempt(calls.survey, timeout=_loop_seconds())
        except ChildFailedError as error:
            # A loop that collects results runs out of memory first.
            cause = (
                f"did not end within {_loop_seconds():g} s" if error.outcome == Outcome.HUNG else f"failed ({error})"
            )
            raise BadInputError(
                f"the model {cause} on the sample inputs; the Loop in node {', '.join(map(repr, loops))} may never "
                "end. Give it a trip count, pass --inputs on which it ends, or raise INTARSIA_LOOP_TIMEOUT"
            ) from error

    def known(self, keys: Sequence[str]) -> Costs:
        """A result that was wrong only by a stricter tolerance than this job's says nothing here."""
        assert self.state.survey is not None
        tolerance = self.state.survey.tolerance
        holding = {
            key: [row for row in rows if row.outcome != Outcome.WRONG or row.tolerance >= tolerance]
            for key, rows in self.context.costs(keys).items()
        }
        return {key: Known.of(rows) for key, rows in holding.items() if rows}

    def all_costs(self) -> tuple[list[str], Costs]:
        """The candidates' keys, and every cost that a search may use."""
        keys, related = self.call(calls.keys, self.state.merged)
        return keys, self.known(list({*keys, *related}))

    def over_budget(self, extra_seconds: float = 0) -> bool:
        budget = self.context.options.budget
        return budget is not None and self.context.measuring_seconds + extra_seconds >= budget

    def advance(self, then: TaskKind, batches: Sequence[Json] = ()) -> Advance:
        return Advance(self.state.model_dump(mode="json"), then, batches)
