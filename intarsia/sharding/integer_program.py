"""A mixed-integer program whose variables lie between 0 and 1, built row by row and solved by HiGHS."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import highspy
import numpy as np
from numpy.typing import NDArray

from intarsia.errors import IntarsiaError

_Status = highspy.HighsModelStatus
# With the usual tolerance, a sliver of a large weight would slip under a memory limit.
_OPTIONS = {"output_flag": False, "threads": 1, "mip_rel_gap": 0.0, "mip_feasibility_tolerance": 1e-9}
_INTEGRAL_WITHIN = 1e-9

Values = NDArray[np.float64]


@dataclass(frozen=True)
class Solution:
    values: Values
    gap: float  # the share of its cost that a better one might save


class IntegerProgram:
    def __init__(self) -> None:
        self.costs: list[float] = []
        self._integers: list[int] = []
        self._bounds: list[tuple[float, float]] = []
        self._starts, self._columns = [0], list[int]()
        self._coefficients: list[float] = []

    def add_column(self, cost: float, integer: bool = False) -> int:
        self._integers += [len(self.costs)] * integer
        self.costs.append(cost)
        return len(self.costs) - 1

    def add_choice(self, costs: Sequence[float]) -> list[int]:
        """Columns of which exactly one is taken."""
        columns = [self.add_column(cost, integer=True) for cost in costs]
        self.add_row(dict.fromkeys(columns, 1), 1, 1)
        return columns

    def add_row(self, coefficients: Mapping[int, float], lower: float, upper: float) -> None:
        self._columns += coefficients
        self._coefficients += coefficients.values()
        self._starts.append(len(self._columns))
        self._bounds.append((lower, upper))

    def solve(self, seconds: float) -> Solution | None:
        """None if it is infeasible. The relaxation goes first, since it is often integral already."""
        highs, deadline = highspy.Highs(), time.monotonic() + seconds
        for name, value in _OPTIONS.items():
            highs.setOptionValue(name, value)
        highs.passModel(self._relaxation())
        integers = np.array(self._integers, np.int32)
        values = self._run(highs)
        if values is None or not _fractional(values, integers).size:
            return None if values is None else Solution(values, 0)
        bound, start = highs.getInfo().objective_function_value, self._dive(highs, values, integers)
        highs.passModel(self._relaxation())
        highs.changeColsIntegrality(len(integers), integers, np.full(len(integers), highspy.HighsVarType.kInteger))
        if start is not None:  # without one, the time might run out before there is any solution
            highs.setSolution(len(start), np.arange(len(start), dtype=np.int32), start)
            highs.setOptionValue("time_limit", max(deadline - time.monotonic(), 0.0))
        values = self._run(highs)
        if values is None or highs.getModelStatus() == _Status.kOptimal:
            return None if values is None else Solution(values, 0)
        info = highs.getInfo()
        return Solution(values, 1 - max(bound, info.mip_dual_bound) / info.objective_function_value)

    def _dive(self, highs: highspy.Highs, values: Values | None, integers: NDArray[np.int32]) -> Values | None:
        """A good solution to start from. The relaxation blends mirror images, which HiGHS is slow to take apart."""
        while values is not None and (fractional := _fractional(values, integers)).size:
            column = int(fractional[values[fractional].argmax()])
            highs.changeColBounds(column, 1, 1)
            if (values := self._run(highs)) is None:
                highs.changeColBounds(column, 0, 0)
                values = self._run(highs)
        return values

    def _relaxation(self) -> highspy.HighsLp:
        lp = highspy.HighsLp()
        lp.num_col_, lp.num_row_ = len(self.costs), len(self._bounds)
        lp.col_cost_ = np.array(self.costs, np.float64)
        lp.col_lower_, lp.col_upper_ = np.zeros(lp.num_col_), np.ones(lp.num_col_)
        lp.row_lower_, lp.row_upper_ = np.array(self._bounds, np.float64).T
        lp.a_matrix_.format_ = highspy.MatrixFormat.kRowwise
        lp.a_matrix_.start_, lp.a_matrix_.index_, lp.a_matrix_.value_ = self._starts, self._columns, self._coefficients
        return lp

    @staticmethod
    def _run(highs: highspy.Highs) -> Values | None:
        highs.run()
        status = highs.getModelStatus()
        if status in (_Status.kInfeasible, _Status.kUnboundedOrInfeasible):
            return None
        if highs.getInfo().primal_solution_status != highspy.SolutionStatus.kSolutionStatusFeasible:
            raise IntarsiaError(f"the placement search failed: HiGHS says {highs.modelStatusToString(status)!r}")
        return np.array(highs.getSolution().col_value)


def _fractional(values: Values, integers: NDArray[np.int32]) -> NDArray[np.int32]:
    return integers[np.abs(values[integers] - values[integers].round()) >= _INTEGRAL_WITHIN]
