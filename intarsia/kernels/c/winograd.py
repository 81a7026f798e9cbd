"""Winograd's F(2x2, 3x3) and F(4x4, 3x3), which need 2.25 and 4 times fewer multiplications than a direct convolution.

Each patch of the image and each filter is moved to a space in which convolution is a pointwise product. There it
is one matrix product for each point of a patch, and the results are moved back. Rounding errors grow, which the
check against the reference decides on like any other.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from intarsia.kernels.expr import FLOAT32, Expr, Within, branch, literal
from intarsia.kernels.geometry import Window
from intarsia.kernels.index import Index

Line = Callable[[Sequence[Expr]], list[Expr]]


@dataclass(frozen=True)
class Winograd:
    outputs: int  # along one side of a patch
    to_space: Line
    from_space: Line
    filter_rows: Sequence[Sequence[float]]

    @property
    def side(self) -> int:
        return self.outputs + 2

    def filter_factor(self, row: Index, tap: int) -> Expr:
        values: list[Expr] = [literal(factors[tap], FLOAT32) for factors in self.filter_rows]
        numbered = enumerate(values[1:], 1)
        return functools.reduce(
            lambda rest, item: branch([Within(row, item[0], item[0] + 1)], item[1], rest), numbered, values[0]
        )


def both_ways(line: Line, square: Sequence[Sequence[Expr]]) -> tuple[Expr, ...]:
    """Apply a transform to the columns and then the rows. The results are in row-major order."""
    columns = [line(column) for column in zip(*square, strict=True)]
    return tuple(value for row in zip(*columns, strict=True) for value in line(row))


def suits(window: Window, groups: int) -> bool:
    return groups == 1 and window.kernel == (3, 3) and window.strides == window.dilations == (1, 1)


def _to_six(d: Sequence[Expr]) -> list[Expr]:
    even, odd, near, far = d[4] - d[2] * 4, d[3] - d[1] * 4, d[4] - d[2], (d[3] - d[1]) * 2
    return [d[0] * 4 - d[2] * 5 + d[4], even + odd, even - odd, near + far, near - far, d[1] * 4 - d[3] * 5 + d[5]]


def _from_six(m: Sequence[Expr]) -> list[Expr]:
    inner_sum, inner_gap, outer_sum, outer_gap = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return [
        m[0] + inner_sum + outer_sum,
        inner_gap + outer_gap * 2,
        inner_sum + outer_sum * 4,
        inner_gap + outer_gap * 8 + m[5],
    ]


# Interpolation at 0, 1, -1 and infinity; and for the larger one at 2 and -2 as well.
VARIANTS = {
    2: Winograd(
        2,
        lambda d: [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]],
        lambda m: [m[0] + m[1] + m[2], m[1] - m[2] - m[3]],
        [(1, 0, 0), (1 / 2, 1 / 2, 1 / 2), (1 / 2, -1 / 2, 1 / 2), (0, 0, 1)],
    ),
    4: Winograd(
        4,
        _to_six,
        _from_six,
        [
            (1 / 4, 0, 0),
            (-1 / 6, -1 / 6, -1 / 6),
            (-1 / 6, 1 / 6, -1 / 6),
            (1 / 24, 1 / 12, 1 / 6),
            (1 / 24, -1 / 12, 1 / 6),
            (0, 0, 1),
        ],
    ),
}
