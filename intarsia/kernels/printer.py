"""Prints scalar expressions as C statements. C and CUDA C differ here only by a `Dialect`.

Names in the output are numbered, never taken from the graph. A kernel's source defines what the statements call:
`ix_exp` and the other functions of `FUNCTIONS` for float32; `ix_mul32`, `ix_mul64`, `ix_fma32` and `ix_fma64`, whose
results the compiler must round; and `ix_from_f16`, `ix_to_f16`, `ix_from_bf16` and `ix_to_bf16` for 16-bit floats,
which are stored as `unsigned short`. A fault is written to `*status`.
"""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np

from intarsia.graph.ir import BFLOAT16, DType
from intarsia.graph.sizes import at_most, greater, volume
from intarsia.kernels.expr import (
    BOOL,
    FLOAT32,
    Branch,
    Buffer,
    Checked,
    Const,
    Expr,
    IndexValue,
    Load,
    Lookup,
    Operation,
    Reduce,
    Within,
    identity,
)
from intarsia.kernels.index import Atom, Axis, Clamp, Index, Quotient, Remainder
from intarsia.kernels.terms import Term, walk

C_TYPES: dict[DType, str] = {
    np.dtype(np.float32): "float",
    np.dtype(np.float64): "double",
    np.dtype(np.float16): "unsigned short",
    BFLOAT16: "unsigned short",
    np.dtype(np.bool_): "unsigned char",
    np.dtype(np.int8): "signed char",
    np.dtype(np.int16): "short",
    np.dtype(np.int32): "int",
    np.dtype(np.int64): "long long",
    np.dtype(np.uint8): "unsigned char",
    np.dtype(np.uint16): "unsigned short",
    np.dtype(np.uint32): "unsigned int",
    np.dtype(np.uint64): "unsigned long long",
}
_LIBRARY = ("exp", "log", "log1p", "sqrt", "erf", "tanh", "sin", "cos", "floor", "ceil", "rint", "pow", "fmod", "fabs")
FUNCTIONS = {name: name for name in _LIBRARY} | {"exp_nonpositive": "exp"}  # each with its name in C's library

_HALF_NAMES: dict[DType, str] = {np.dtype(np.float16): "f16", BFLOAT16: "bf16"}
ROUNDINGS = {dtype: f"round_{name}" for dtype, name in _HALF_NAMES.items()}
_TEMPLATES = {
    **{f"round_{name}": f"ix_from_{name}(ix_to_{name}({{0}}))" for name in _HALF_NAMES.values()},
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "unrounded_mul": "{0} * {1}",
    "div": "{0} / {1}",
    "rem": "{0} % {1}",
    "neg": "-{0}",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "eq": "{0} == {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "shift_left": "(unsigned long long){0} << {1}",
    "shift_right": "{0} >> {1}",
    "not": "{0} ^ 1",
    "where": "{0} ? {1} : {2}",
    "larger": "{0} > {1} ? {0} : {1}",
    "smaller": "{0} < {1} ? {0} : {1}",
    "float_bits": "(int)ix_bits({0})",
    "centre": "{0} - {1}",  # this and the next four carry what `quantised.py` knows of a value
    **dict.fromkeys(("fitted", "signed_byte", "unsigned_byte", "narrowable"), "{0}"),
    "max": "({0} > {1}) | ({0} != {0}) ? {0} : {1}",
    "min": "({0} < {1}) | ({0} != {0}) ? {0} : {1}",
}
_WRAPPING = ("add", "sub", "mul", "neg")


@dataclass(frozen=True)
class Dialect:
    index_type: str
    double_prefix: str  # of the float64 functions
    infinity: str
    nan: str


def operation(name: str, dtype: DType, operands: Sequence[str]) -> str:
    """An operator on operands that are names or parenthesised."""
    if dtype.kind in "iu" and name in _WRAPPING:
        # Signed overflow is undefined in C, while ONNX's integers wrap.
        unsigned = "unsigned long long" if dtype.itemsize == 8 else "unsigned int"
        return f"({C_TYPES[dtype]})({_TEMPLATES[name].format(*(f'({unsigned}){text}' for text in operands))})"
    if dtype.kind == "f" and name in ("mul", "fma"):
        return f"ix_{name}{dtype.itemsize * 8}({', '.join(operands)})"
    return _TEMPLATES[name].format(*operands)


def widened(stored: str, dtype: DType) -> str:
    """An element as it lies in memory, in its compute type."""
    return f"ix_from_{_HALF_NAMES[dtype]}({stored})" if dtype in _HALF_NAMES else stored


def narrowed(value: str, dtype: DType) -> str:
    return f"ix_to_{_HALF_NAMES[dtype]}({value})" if dtype in _HALF_NAMES else value


def _uses(term: Term, others: Collection[Term]) -> bool:
    return bool(others) and any(part in others for part in walk(term))


class Printer:
    """Writes a function's body. A term is computed where it is first asked for, and reused until that block ends."""

    def __init__(self, dialect: Dialect, buffers: Mapping[Buffer, str]) -> None:
        self.dialect = dialect
        self.buffers = buffers
        self._lines: list[str] = []
        self._known: ChainMap[Term, str] = ChainMap()
        self._depth = 1
        self._names = 0

    @property
    def text(self) -> str:
        return "\n".join(self._lines)

    def line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    def fresh(self, prefix: str) -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def bind(self, term: Term, text: str) -> None:
        """Let a name, or a parenthesised expression, stand for an axis or a value in this block."""
        self._known[term] = text

    def define(self, axis: Axis, text: str) -> str:
        self.bind(axis, self.declare(self.dialect.index_type, text, "i"))
        return self._known[axis]

    def define_all(self, axes: Sequence[Axis], position: str) -> None:
        """Define the axes as the row-major coordinates of a position."""
        for number, axis in enumerate(axes):
            below = volume(inner.extent for inner in axes[number + 1 :])
            digit = position if below == 1 else f"{position} / {below}"
            self.define(axis, f"{digit} % {axis.extent}" if number else digit)

    def declare(self, c_type: str, text: str, prefix: str = "v") -> str:
        name = self.fresh(prefix)
        self.line(f"const {c_type} {name} = {text};")
        return name

    @contextmanager
    def block(self, header: str = "") -> Iterator[None]:
        self.line(f"{header} {{".lstrip())
        self._known = self._known.new_child()
        self._depth += 1
        yield
        self._depth -= 1
        self._known = self._known.parents
        self.line("}")

    @contextmanager
    def loop(self, axis: Axis, start: str = "0", stop: str | None = None, step: int | str = 1) -> Iterator[str]:
        name = self.fresh("i")
        header = f"for ({self.dialect.index_type} {name} = {start}; {name} < {stop or axis.extent}; {name} += {step})"
        with self.block(header):
            self.bind(axis, name)
            yield name

    def index(self, index: Index) -> str:
        parts = [self._atom(atom) + (f" * {factor}" if factor != 1 else "") for atom, factor in index.terms]
        if index.offset or not parts:
            parts.append(str(index.offset))
        return " + ".join(parts).replace("+ -", "- ")

    def _atom(self, atom: Atom) -> str:
        if atom not in self._known:
            if isinstance(atom, Lookup):
                text = self.value(atom.value)
            elif isinstance(atom, Clamp):
                operand = self.declare(self.dialect.index_type, self.index(atom.operand), "i")
                text = f"{operand} < {atom.low} ? {atom.low} : {operand} > {atom.high} ? {atom.high} : {operand}"
            else:
                assert isinstance(atom, Quotient | Remainder), "an axis is used outside its loop"
                divisor = greater(atom.divisor, 1)  # an empty axis is never read, but its index may be computed
                text = f"({self.index(atom.operand)}) {'/' if isinstance(atom, Quotient) else '%'} {divisor}"
            self.bind(atom, self.declare(self.dialect.index_type, text, "i"))
        return self._known[atom]

    def condition(self, tests: Iterable[Within]) -> str:
        parts = []
        for test in tests:
            text, (least, greatest) = self.index(test.index), test.index.bounds
            parts += [f"{text} >= {test.low}"] * (not at_most(test.low, least))
            parts += [f"{text} < {test.high}"] * (not at_most(greatest + 1, test.high))
        return " && ".join(parts) or "1"

    def element(self, buffer: Buffer, offset: Index) -> str:
        return f"{self.buffers[buffer]}[{self.index(offset)}]"

    def store(self, buffer: Buffer, offset: Index, value: Expr) -> None:
        text = narrowed(self.value(value), buffer.dtype)
        self.line(f"{self.element(buffer, offset)} = {text};")

    def value(self, expr: Expr) -> str:
        """A name or literal for the value, after printing whatever computes it."""
        if isinstance(expr, Const):
            return self._literal(expr)
        if expr not in self._known:
            self.bind(expr, self._compute(expr))
        return self._known[expr]

    def hoist(self, term: Term, varying: Collection[Term], unready: Collection[Term] = ()) -> None:
        """Compute now the parts that are certain to be needed, and use no `varying` axis and no `unready` term."""
        pending, seen = [term], set()
        while pending:
            part = pending.pop()
            if part in seen or part in self._known:
                continue
            seen.add(part)
            if isinstance(part, Expr) and part.free.isdisjoint(varying) and not _uses(part, unready):
                self.value(part)
            elif not isinstance(part, Branch | Reduce):
                pending.extend(reversed(part.children))

    def accumulator(self, reduction: Reduce) -> str:
        name = self.fresh("r")
        self.line(f"{C_TYPES[reduction.dtype]} {name} = {self.value(identity(reduction.fold, reduction.dtype))};")
        return name

    def accumulate(self, reduction: Reduce, total: str, addend: str) -> None:
        self.line(f"{total} = {operation(reduction.fold, reduction.dtype, (total, addend))};")

    def _compute(self, expr: Expr) -> str:
        c_type = C_TYPES[expr.dtype]
        if isinstance(expr, Load):
            return self.declare(c_type, widened(self.element(expr.buffer, expr.offset), expr.buffer.dtype))
        if isinstance(expr, IndexValue):
            return self.declare(c_type, self.index(expr.index))
        if isinstance(expr, Operation):
            return self.declare(c_type, self._operation(expr))
        if isinstance(expr, Checked):
            valid, value, substitute = self.value(expr.valid), self.value(expr.value), self.value(expr.substitute)
            self.line(f"if (!{valid}) *status = {expr.fault};")
            return self.declare(c_type, f"{valid} ? {value} : {substitute}")
        if isinstance(expr, Branch):
            name = self.fresh("v")
            self.line(f"{c_type} {name};")
            for header, side in ((f"if ({self.condition(expr.tests)})", expr.inside), ("else", expr.outside)):
                with self.block(header):
                    self.line(f"{name} = {self.value(side)};")
            return name
        assert isinstance(expr, Reduce)
        total = self.accumulator(expr)
        with self.reduction_loops(expr, expr.tests):
            self.accumulate(expr, total, self.value(expr.body))
        return total

    @contextmanager
    def reduction_loops(self, reduction: Reduce, tests: Iterable[Within]) -> Iterator[None]:
        """Open a reduction's loops, making each of the given tests as early as possible."""
        waiting = list(tests)
        with ExitStack() as loops:
            for number, axis in enumerate(reduction.axes):
                loops.enter_context(self.loop(axis))
                ready = [test for test in waiting if test.free.isdisjoint(reduction.axes[number + 1 :])]
                waiting = [test for test in waiting if test not in ready]
                if ready:
                    loops.enter_context(self.block(f"if ({self.condition(ready)})"))
            yield

    def _operation(self, op: Operation) -> str:
        operands = [self.value(operand) for operand in op.operands]
        if op.name == "cast":
            return f"{operands[0]} != 0" if op.dtype == BOOL else f"({C_TYPES[op.dtype]}){operands[0]}"
        if op.name in FUNCTIONS:
            function = f"ix_{op.name}" if op.dtype == FLOAT32 else self.dialect.double_prefix + FUNCTIONS[op.name]
            return f"{function}({', '.join(operands)})"
        return operation(op.name, op.dtype, operands)

    def _literal(self, const: Const) -> str:
        value = const.value
        if const.dtype.kind != "f":
            suffix = {"int64": "LL", "uint64": "ULL", "uint32": "U"}.get(const.dtype.name, "")
            # The most negative integer has no literal of its own.
            return f"({value + 1}{suffix} - 1)" if value < 0 else f"{int(value)}{suffix}"
        if math.isnan(value):
            return self.dialect.nan
        text = self.dialect.infinity if math.isinf(value) else repr(abs(value)) + "f" * (const.dtype == FLOAT32)
        return f"(-{text})" if math.copysign(1, value) < 0 else text
