"""A mixed-integer program whose variables lie between 0 and 1, for HiGHS. Both searches build theirs with it."""

from __future__ import annotations

import time
from array import array
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import highspy
import numpy as np
from numpy.typing import NDArray

from intarsia.errors import IntarsiaError

Status = highspy.HighsModelStatus
Values = NDArray[np.float64]

_INTEGRAL_WITHIN = 1e-9


@dataclass(frozen=True)
class ProgramSolution:
    values: Values
    gap: float  # the share of its cost that a better one might save


class IntegerProgram:
    def __init__(self) -> None:
        self.costs: list[float] = []
        self._integers: list[int] = []
        self._bounds: list[tuple[float, float]] = []
        self._rows, self._columns, self._coefficients = array("i"), array("i"), array("d")

    def add_column(self, cost: float, integer: bool = False) -> int:
        self._integers += [len(self.costs)] * integer
        self.costs.append(cost)
        return len(self.costs) - 1

    def add_choice(self, costs: Sequence[float]) -> list[int]:
        """Columns of which exactly one is taken."""
        columns = [self.add_column(cost, integer=True) for cost in costs]
        self.add_row(dict.fromkeys(columns, 1), 1, 1)
        return columns

    def add_row(self, coefficients: Mapping[int, float], lower: float, upper: float) -> int:
        self._rows.extend([len(self._bounds)] * len(coefficients))
        self._columns.extend(coefficients)
        self._coefficients.extend(coefficients.values())
        self._bounds.append((lower, upper))
        return len(self._bounds) - 1

    def enter(self, column: int, rows: Sequence[int], coefficient: float) -> None:
        """Put a column in rows that do not have it yet."""
        self._rows.extend(rows)
        self._columns.extend([column] * len(rows))
        self._coefficients.extend([coefficient] * len(rows))

    def relaxation(self, unit: float = 1, **options: object) -> highspy.Highs:
        """A solver that holds the program, with no column yet bound to be whole. `unit` costs 1 in its objective."""
        lp, order = highspy.HighsLp(), np.argsort(self._columns, kind="stable")
        lp.num_col_, lp.num_row_ = len(self.costs), len(self._bounds)
        lp.col_cost_ = np.array(self.costs, np.float64) / unit
        lp.col_lower_, lp.col_upper_ = np.zeros(lp.num_col_), np.ones(lp.num_col_)
        lp.row_lower_, lp.row_upper_ = np.array(self._bounds, np.float64).T
        lp.a_matrix_.format_ = highspy.MatrixFormat.kColwise
        lp.a_matrix_.start_ = [0, *np.bincount(self._columns, minlength=lp.num_col_).cumsum().tolist()]
        lp.a_matrix_.index_ = np.asarray(self._rows)[order].tolist()
        lp.a_matrix_.value_ = np.asarray(self._coefficients)[order].tolist()
        highs = highspy.Highs()
        for name, value in {"output_flag": False, "threads": 1, "mip_rel_gap": 0.0, **options}.items():
            highs.setOptionValue(name, value)
        highs.passModel(lp)
        return highs

    def require_integers(self, highs: highspy.Highs) -> None:
        kinds = np.full(len(self._integers), highspy.HighsVarType.kInteger.value, np.uint8)
        highs.changeColsIntegrality(len(kinds), np.array(self._integers, np.int32), kinds)

    def solve(self, seconds: float) -> ProgramSolution | None:
        """None if it is infeasible. The relaxation goes first, since it is often integral already."""
        deadline, integers = time.monotonic() + seconds, np.array(self._integers, np.int32)
        values = _optimum(highs := self.relaxation())
        if values is None or not _fractional(values, integers).size:
            return None if values is None else ProgramSolution(values, 0)
        bound, start = highs.getInfo().objective_function_value, _dive(highs, values, integers)
        # With the usual tolerance, a sliver of a large weight would slip under a memory limit.
        self.require_integers(highs := self.relaxation(mip_feasibility_tolerance=_INTEGRAL_WITHIN))
        if start is not None:  # without one, the time might run out before there is any solution
            highs.setSolution(len(start), np.arange(len(start), dtype=np.int32), start)
            highs.setOptionValue("time_limit", max(deadline - time.monotonic(), 0.0))
        values = _optimum(highs)
        if values is None or highs.getModelStatus() == Status.kOptimal:
            return None if values is None else ProgramSolution(values, 0)
        info = highs.getInfo()
        return ProgramSolution(values, 1 - max(bound, info.mip_dual_bound) / info.objective_function_value)


def run_highs(highs: highspy.Highs) -> bool:
    """False if the program is infeasible.

    The first run on a thread fixes how many threads every later one there must ask for. So ours get a thread of their
    own, and neither fail after the caller's own use of HiGHS nor spoil it.
    """
    with ThreadPoolExecutor(1) as own:
        own.submit(highs.run).result()
    status = highs.getModelStatus()
    if status in (Status.kInfeasible, Status.kUnboundedOrInfeasible):
        return False
    if status not in (Status.kOptimal, Status.kTimeLimit, Status.kSolutionLimit):
        raise IntarsiaError(f"the search failed: HiGHS says {highs.modelStatusToString(status)!r}")
    return True


def _optimum(highs: highspy.Highs) -> Values | None:
    if not run_highs(highs):
        return None
    if highs.getInfo().primal_solution_status != highspy.SolutionStatus.kSolutionStatusFeasible:
        raise IntarsiaError("the search failed: HiGHS stopped before it had any solution")
    return np.array(highs.getSolution().col_value)


def _dive(highs: highspy.Highs, values: Values | None, integers: NDArray[np.int32]) -> Values | None:
    """A good solution to start from. The relaxation blends mirror images, which HiGHS is slow to take apart."""
    while values is not None and (fractional := _fractional(values, integers)).size:
        column = int(fractional[values[fractional].argmax()])
        highs.changeColBounds(column, 1, 1)
        if (values := _optimum(highs)) is None:
            highs.changeColBounds(column, 0, 0)
            values = _optimum(highs)
    return values


def _fractional(values: Values, integers: NDArray[np.int32]) -> NDArray[np.int32]:
    return integers[np.abs(values[integers] - values[integers].round()) >= _INTEGRAL_WITHIN]
