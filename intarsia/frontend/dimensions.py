"""What a job may say of a dimension: one size, a range of sizes, or a formula in other dimensions."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from intarsia.errors import BadInputError
from intarsia.graph.sizes import Extent, volume

SIZE_LIMIT = 2**31
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,10}")
_RANGE = re.compile(r"\s*([0-9]{1,10})\s*\.\.\s*([0-9]{1,10})\s*(?:/\s*([0-9]{1,10})\s*)?")


@dataclass(frozen=True)
class Range:
    low: int
    high: int  # included
    typical: int  # the size at which kernels are timed
    step: int = 1  # it holds only the multiples of this

    @staticmethod
    def spanning(low: int, high: int, step: int = 1) -> Range:
        return Range(low, high, low + ((high - low) // step + 3) // 4 * step, step)


Dimension = int | Range | str
"""Text is what follows `--dim NAME=`."""


def parse_dimension(name: str, given: Dimension) -> Dimension:
    """Text is left only for a formula."""
    if not isinstance(given, str):
        return given
    if match := _RANGE.fullmatch(given):
        low, high, step = int(match[1]), int(match[2]), int(match[3] or 1)
        if not step or low % step or high % step:
            raise BadInputError(f"the range of {name!r} is {given}; make both ends multiples of the step after the /")
        if not low <= high < SIZE_LIMIT:
            raise BadInputError(f"the range of {name!r} is {given}; put the lower end first, and keep both below 2^31")
        return low if low == high else Range.spanning(low, high, step)
    factors = [factor for term in _terms(given) for factor in term]
    if ".." in given or not all(factors) or all(re.fullmatch(r"[-0-9.,eE ]+", factor) for factor in factors):
        if given.strip().isdecimal() and int(given) < SIZE_LIMIT:
            return int(given)
        raise BadInputError(
            f"the size of {name!r} is {given!r}; give a whole number, a range such as 1..512, or a sum of other "
            "dimensions such as past+seq"
        )
    return given


def _terms(formula: str) -> list[list[str]]:
    signed = re.sub(r"-\s*([0-9]+\s*(?:\+|$))", r"+-\1", formula)
    return [[factor.strip() for factor in term.split("*")] for term in signed.split("+")]


def evaluate_formula(formula: str, size_of: Callable[[str], Extent]) -> Extent:
    return sum(
        volume(int(factor) if _WHOLE_NUMBER.fullmatch(factor) else size_of(factor) for factor in term)
        for term in _terms(formula)
    )
