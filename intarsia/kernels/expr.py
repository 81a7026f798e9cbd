"""Scalar expressions over buffers. Values of the 16-bit float types are computed in float32.

Every operation rounds its result, so an expression has the same value wherever it is computed. A softmax relies on
that when it subtracts a row's peak. A product joins an addition unrounded only in `multiply_add`, within a sum,
and where a power of two makes it exact.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from intarsia.graph.ir import HALF_TYPES, DType
from intarsia.graph.sizes import Extent, Size, at_most, volume
from intarsia.kernels.index import Atom, Axis, Index, constant
from intarsia.kernels.terms import Term, walk

BOOL: DType = np.dtype(np.bool_)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
INT8: DType = np.dtype(np.int8)
UINT8: DType = np.dtype(np.uint8)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)

Role = Literal["input", "output", "constant", "scratch", "prepared"]
Fold = Literal["add", "mul", "max", "min", "larger"]  # `larger` is a maximum that may drop NaN


def compute_type(dtype: DType) -> DType:
    return FLOAT32 if dtype in HALF_TYPES else dtype


@dataclass(frozen=True, eq=False)
class Buffer:
    """Memory that a kernel addresses. Scratch lasts for one run; a prepared buffer is filled once, at load time."""

    role: Role
    dtype: DType
    size: Extent  # in elements
    tensor: str = ""  # the region's name for an input, output or constant; never printed

    @property
    def nbytes(self) -> Extent:
        return self.size * self.dtype.itemsize

    @property
    def fixed(self) -> bool:
        return self.role in ("constant", "prepared")


@dataclass(frozen=True, eq=False)
class Expr(Term):
    dtype: DType

    def __add__(self, other: Expr | float) -> Expr:
        return apply("add", self, other)

    def __sub__(self, other: Expr | float) -> Expr:
        return apply("sub", self, other)

    def __mul__(self, other: Expr | float) -> Expr:
        exact = self.dtype.kind == "f" and not isinstance(other, Expr) and abs(math.frexp(other)[0]) == 0.5
        return self if other == 1 else apply("unrounded_mul" if exact else "mul", self, other)

    def __truediv__(self, other: Expr | float) -> Expr:
        return apply("div", self, other)

    def __neg__(self) -> Expr:
        return apply("neg", self)

    def __lt__(self, other: Expr | float) -> Expr:
        return apply("lt", self, other)

    def __gt__(self, other: Expr | float) -> Expr:
        return apply("lt", self.like(other), self)

    def like(self, value: Expr | Size | float) -> Expr:
        if isinstance(value, Size):
            return index_value(constant(value)).to(self.dtype)
        return value if isinstance(value, Expr) else literal(value, self.dtype)

    def to(self, dtype: DType) -> Expr:
        dtype = compute_type(dtype)
        return self if dtype == self.dtype else Operation(dtype, "cast", (self,))


@dataclass(frozen=True, eq=False)
class Const(Expr):
    bits: bytes  # not the number, under which 0.0 and -0.0 would be one term

    @property
    def value(self) -> Any:
        return np.frombuffer(self.bits, self.dtype)[0].item()


def literal(value: Any, dtype: DType) -> Const:
    dtype = compute_type(dtype)
    return Const(dtype, np.asarray(value).astype(dtype).tobytes())


@dataclass(frozen=True, eq=False)
class IndexValue(Expr):
    """An index as a number, such as a position or a run-time size."""

    index: Index

    @property
    def children(self) -> tuple[Term, ...]:
        return (self.index,)

    def rebuild(self, children: tuple[Any, ...]) -> Term:
        return index_value(children[0])


def index_value(index: Index) -> Expr:
    return IndexValue(INT64, index) if index.terms or isinstance(index.offset, Size) else literal(index.offset, INT64)


@dataclass(frozen=True, eq=False)
class Load(Expr):
    buffer: Buffer
    offset: Index

    @property
    def children(self) -> tuple[Term, ...]:
        return (self.offset,)

    def rebuild(self, children: tuple[Any, ...]) -> Term:
        return load(self.buffer, children[0])


def load(buffer: Buffer, offset: Index) -> Load:
    return Load(compute_type(buffer.dtype), buffer, offset)


@dataclass(frozen=True, eq=False)
class Operation(Expr):
    """An operation whose operands are all evaluated. `printer.py` lists the names."""

    name: str
    operands: tuple[Expr, ...]

    @property
    def children(self) -> tuple[Term, ...]:
        return self.operands

    def rebuild(self, children: tuple[Any, ...]) -> Term:
        return Operation(self.dtype, self.name, children)


def apply(name: str, first: Expr, *others: Expr | float) -> Expr:
    dtype = BOOL if name in ("lt", "le", "eq") else first.dtype
    return Operation(dtype, name, (first, *(first.like(other) for other in others)))


def multiply_add(x: Expr, factor: Expr | float, addend: Expr | float) -> Expr:
    """Rounded once, where the processor has an instruction for it."""
    return apply("fma", x, factor, addend) if x.dtype.kind == "f" and factor != 1 else x * factor + addend


def where(condition: Expr, if_true: Expr, if_false: Expr | float) -> Expr:
    return Operation(if_true.dtype, "where", (condition, if_true, if_true.like(if_false)))


@dataclass(frozen=True, eq=False)
class Within(Term):
    """The test `low <= index < high`."""

    index: Index
    low: Extent
    high: Extent

    @property
    def children(self) -> tuple[Term, ...]:
        return (self.index,)

    def rebuild(self, children: tuple[Any, ...]) -> Term:
        return Within(children[0], self.low, self.high)

    @property
    def always(self) -> bool:
        return at_most(self.low, self.index.bounds[0]) and at_most(self.index.bounds[1] + 1, self.high)

    @property
    def never(self) -> bool:
        least, greatest = self.index.bounds
        return at_most(greatest + 1, self.low) or at_most(self.high, least) or at_most(self.high, self.low)


@dataclass(frozen=True, eq=False)
class Branch(Expr):
    """A choice by position. Only the chosen side may be evaluated: the other may address outside its buffer."""

    tests: tuple[Within, ...]
    inside: Expr
    outside: Expr

    @property
    def children(self) -> tuple[Term, ...]:
        return (self.inside, self.outside, *self.tests)

    def rebuild(self, children: tuple[Any, ...]) -> Term:
        return branch(children[2:], children[0], children[1])


def branch(tests: Iterable[Within], inside: Expr, outside: Expr) -> Expr:
    open_tests = tuple(test for test in tests if not test.always)
    if any(test.never for test in open_tests):
        return outside
    return Branch(inside.dtype, open_tests, inside, outside) if open_tests else inside


@dataclass(frozen=True, eq=False)
class Reduce(Expr):
    """Folds `body` over `axes`, outermost first, at the points that pass all `tests`."""

    fold: Fold
    axes: tuple[Axis, ...]
    body: Expr
    tests: tuple[Within, ...]

    @property
    def children(self) -> tuple[Term, ...]:
        return (self.body, *self.tests)

    def rebuild(self, children: tuple[Any, ...]) -> Term:
        return reduce(self.fold, self.axes, children[0], children[1:])

    @cached_property
    def free(self) -> frozenset[Term]:
        return frozenset().union(*(child.free for child in self.children)) - set(self.axes)

    @property
    def size(self) -> Extent:
        return volume(axis.extent for axis in self.axes)


def identity(fold: Fold, dtype: DType) -> Const:
    if fold in ("add", "mul") or dtype == BOOL:
        return literal(fold in ("mul", "min"), dtype)
    if dtype.kind == "f":
        return literal(math.inf if fold == "min" else -math.inf, dtype)
    return literal(np.iinfo(dtype).max if fold == "min" else np.iinfo(dtype).min, dtype)


def reduce(fold: Fold, axes: Sequence[Axis], body: Expr, tests: Iterable[Within] = ()) -> Expr:
    open_tests = tuple(test for test in tests if not test.always)
    loops = tuple(axis for axis in axes if axis.extent != 1)
    if not loops:
        return branch(open_tests, body, identity(fold, body.dtype))
    if fold == "add" and isinstance(body, Operation) and body.name == "mul" and body.dtype.kind == "f":
        body = Operation(body.dtype, "unrounded_mul", body.operands)
    result = Reduce(body.dtype, fold, loops, body, open_tests)
    if fold == "add" and isinstance(body, Const) and not open_tests and isinstance(result.size, int):
        return literal(body.value * result.size, body.dtype)
    return result


@dataclass(frozen=True, eq=False)
class Checked(Expr):
    """`value` if `valid`; otherwise it sets the kernel's status to `fault` and gives `substitute`."""

    valid: Expr
    value: Expr
    substitute: Expr
    fault: int

    @property
    def children(self) -> tuple[Term, ...]:
        return (self.valid, self.value, self.substitute)

    def rebuild(self, children: tuple[Any, ...]) -> Term:
        return Checked(self.dtype, children[0], children[1], children[2], self.fault)


@dataclass(frozen=True, eq=False)
class Lookup(Atom):
    """A value from a tensor, used as an index. It is known to lie in [0, extent)."""

    value: Expr
    extent: Extent

    @property
    def children(self) -> tuple[Term, ...]:
        return (self.value,)

    def rebuild(self, children: tuple[Any, ...]) -> Term:
        return Lookup(children[0], self.extent)

    @property
    def bounds(self) -> tuple[Extent, Extent]:
        return 0, self.extent - 1

    @property
    def index(self) -> Index:
        # Kept even when it can only be 0, since its range check must still run.
        return Index(((self, 1),), 0)


def uses_sizes(value: Expr) -> bool:
    """Whether it depends on a size that is known only at run time."""

    def extents(term: Term) -> Iterable[object]:
        if isinstance(term, Index):
            return [term.offset, *(factor for _, factor in term.terms)]
        return [term.size] if isinstance(term, Reduce) else list(vars(term).values())

    return any(isinstance(extent, Size) for term in walk(value) for extent in extents(term))
