"""What the stages that can take an epilogue have in common."""

from __future__ import annotations

from dataclasses import dataclass

from intarsia.kernels.expr import FLOAT32, Buffer, Expr, Load, load
from intarsia.kernels.index import Index, constant
from intarsia.kernels.terms import find


@dataclass(frozen=True)
class Producer:
    """`target[offset] = value`, in which `total` stands for what the stage itself has computed."""

    total: Load
    target: Buffer
    offset: Index
    value: Expr

    @property
    def operands(self) -> tuple[Expr, ...]:
        raise NotImplementedError

    @property
    def buffers(self) -> list[Buffer]:
        loads = [item for term in (*self.operands, self.value) for item in find(Load, term)]
        return list(dict.fromkeys([self.target, *(item.buffer for item in loads if item is not self.total)]))


def placeholder() -> Load:
    """A term for a stage's own result that no other expression can equal."""
    return load(Buffer("scratch", FLOAT32, 1), constant(0))
