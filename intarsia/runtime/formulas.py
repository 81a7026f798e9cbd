"""Works out run-time sizes from the text in which a plan stores them, such as `(n0 * n1 * 384)`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

from intarsia.graph.sizes import Extent, Symbol, greater

Sizes = tuple[int, ...]
"""The value of each symbol in one run, by its number."""

_FORMULA = re.compile(r"(?:n[0-9]+|max|[0-9 ()+*/,-])+")


def _python(formula: str) -> str:
    if not _FORMULA.fullmatch(formula) or "**" in formula:
        raise ValueError(f"{formula!r} is no formula in sizes")
    return re.sub("n([0-9]+)", r"n[\1]", formula).replace("/", "//")


def size_function(formulas: Iterable[Extent | str]) -> Callable[[Sizes], tuple[int, ...]]:
    """One function for them all, since a decoder has new sizes at every token."""
    source = f"lambda n: ({''.join(f'{_python(str(formula))},' for formula in formulas)})"
    function: Callable[[Sizes], tuple[int, ...]] = eval(source, {"__builtins__": {}, "max": max})
    return function


@lru_cache(1024)
def parse_size(formula: str, symbols: tuple[Symbol, ...]) -> Extent:
    names: dict[str, Any] = {"__builtins__": {}, "max": greater, "n": {each.number: each.size for each in symbols}}
    size: Extent = eval(_python(formula), names)
    return size


def typical_sizes(symbols: Sequence[Symbol]) -> Sizes:
    known = {symbol.number: symbol.typical for symbol in symbols}
    return tuple(known.get(number, 0) for number in range(max(known, default=-1) + 1))
