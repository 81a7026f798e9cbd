"""The innermost step of a product, as data. `narrow.h` defines the functions that the steps name."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from intarsia.devices.cpu import InstructionSet
from intarsia.graph.ir import BFLOAT16, DType
from intarsia.kernels.expr import FLOAT32, INT8, INT32, UINT8


@dataclass(frozen=True)
class ProductStep:
    """Adds to each lane of a total the products of `group` consecutive values of a row and of that lane's column."""

    left: DType
    right: DType
    total: DType
    group: int = 1
    multiply: str = "{total} += {left} * {right};"
    read_left: str = "a[{0}]"
    read_right: str = "*(const ix_vector *)(b + {0})"
    isas: tuple[str, ...] = ()  # the instruction sets that it suits; by default, all
    needs: str = ""  # an extension, as Linux names it
    spare_registers: int = 0
    values_per_element: int = 1  # of the packed right operand

    @property
    def elements(self) -> int:
        """Of the packed right operand, for each column."""
        return self.group // self.values_per_element

    @property
    def left_bytes(self) -> int:
        return self.group * self.left.itemsize

    @property
    def right_bytes(self) -> int:
        return self.elements * self.right.itemsize

    @property
    def vector_type(self) -> str:
        return "ix_vector" if self.total == FLOAT32 else "ix_ints"

    def flipping(self, left: DType) -> ProductStep:
        """For bytes of the other signedness, which it moves by 128 as it reads them."""
        return replace(self, left=left, read_left=f"({self.read_left} ^ (int)0x80808080)", spare_registers=1)


def _dot(function: str, left: DType, right: DType, total: DType, isa: str, needs: str = "") -> ProductStep:
    multiply = f"{{total}} = {function}({{total}}, {{left}}, {{right}});"
    reads = "ix_spread(a + {0})", "*(const ix_ints *)(b + {0})"
    return ProductStep(left, right, total, 4 // left.itemsize, multiply, *reads, (isa,), needs)


FLOAT_STEP = ProductStep(FLOAT32, FLOAT32, FLOAT32)
_FLOAT16, _WIDEN_BYTES = np.dtype(np.float16), "ix_widen_int8(b + {0})"
_BYTE_DOTS = (
    _dot("ix_dot_avx512_vnni", UINT8, INT8, INT32, "avx512", "avx512_vnni"),
    _dot("ix_dot_avx_vnni", UINT8, INT8, INT32, "avx2", "avx_vnni"),
    _dot("ix_dot_neon", INT8, INT8, INT32, "neon", "asimddp"),
)
_PAIRS = _dot("ix_dot_pairs", np.dtype(np.int16), INT8, INT32, "avx2")
# The best comes first.
INTEGER_STEPS = (
    *_BYTE_DOTS,
    # Widened to 16 bits, since the instruction for bytes saturates.
    replace(_PAIRS, read_right="ix_widen_pairs(b + {0})", isas=("avx2", "avx512"), spare_registers=1),
    ProductStep(INT32, INT8, INT32, read_right=_WIDEN_BYTES),
)
HALF_STEPS = {
    BFLOAT16: (
        _dot("ix_dot_bf16", BFLOAT16, BFLOAT16, FLOAT32, "avx512", "avx512_bf16"),
        ProductStep(FLOAT32, BFLOAT16, FLOAT32, read_right="ix_widen_bf16(b + {0})"),
    ),
    _FLOAT16: (ProductStep(FLOAT32, _FLOAT16, FLOAT32, read_right="ix_widen_f16(b + {0})"),),
}
# For unsigned weights of up to four bits, whose sums are too small to saturate.
NIBBLE_STEPS = (
    *_BYTE_DOTS,
    replace(_dot("ix_dot_small", UINT8, INT8, INT32, "avx2"), isas=("avx2", "avx512"), spare_registers=2),
)


def runnable(steps: Iterable[ProductStep], isa: InstructionSet) -> list[ProductStep]:
    return [step for step in steps if isa.name in (step.isas or [isa.name]) and step.needs in {"", *isa.extensions}]
