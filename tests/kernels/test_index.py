"""Simplified index arithmetic gives the values of plain arithmetic."""

import itertools
import operator

import numpy as np
import pytest

from intarsia.kernels.index import Quotient, Remainder, constant, dot, flatten, new_axes, new_axis, unflatten
from intarsia.kernels.terms import substitute, walk


def random_expression(random, axes, depth):
    """An index, and the same arithmetic as a function of the axes' values."""
    if depth == 0:
        which = random.integers(len(axes))
        return axes[which].index, lambda values: values[which]
    index, plain = random_expression(random, axes, depth - 1)
    number = int(random.choice([2, 3, 4, 6, 8, 12]))
    choice = random.integers(6)
    if choice == 0:
        other, other_plain = random_expression(random, axes, depth - 1)
        return dot([index, other], [number, 1]), lambda values: plain(values) * number + other_plain(values)
    if choice == 1:
        return index * -1 + number, lambda values: number - plain(values)
    if choice == 2:
        return index.clamp(1, number), lambda values: min(max(plain(values), 1), number)
    apply = (operator.mul, operator.floordiv, operator.mod)[choice - 3]
    return apply(index, number), lambda values: apply(plain(values), number)


@pytest.mark.parametrize("seed", range(8))
def test_random_expressions(seed):
    random = np.random.default_rng(seed)
    for _ in range(25):
        axes = new_axes((4, 6))
        index, plain = random_expression(random, axes, 5)
        assert all(t.operand.bounds[0] >= 0 for t in walk(index) if isinstance(t, Quotient | Remainder))
        for values in itertools.product(range(4), range(6)):
            assert substitute(index, dict(zip(axes, map(constant, values), strict=True))) is constant(plain(values))
            assert index.bounds[0] <= plain(values) <= index.bounds[1]


@pytest.mark.parametrize("shape", [(2, 3, 4), (5, 1, 7, 2), (1, 12, 64)])
def test_digits_join_again(shape):
    position = new_axis(int(np.prod(shape))).index
    assert flatten(unflatten(position, shape), shape) is position
