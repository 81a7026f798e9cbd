"""A compiled kernel as a plan stores it, and the calling convention of kernels. Saved plans depend on all of this.

A backend's `load` turns a `Kernel` into a `HostStep`, which takes and returns arrays, or into a `DeviceStep`, which is
given addresses. Those are of dense tensors, in the memory orders that the kernel was compiled for. No output or
workspace overlaps an input, except as in `appends`. Addresses are multiples of `engine.ALIGNMENT`, except that on a CPU
the inputs, outputs and constants may be aligned only to their elements. The workspace keeps nothing between runs. A
kernel that meets a bad input sets the int32 at `status` to the number of a message in `Kernel.faults`, from 1, and
stays inside its buffers. It negates the number if the input is valid, but one that this kernel would get wrong.

Generated C is a shared library that exports `setup0`, `setup1`... and `stage0`, `stage1`..., each of the type

    void f(void *const *args, long task)

A *launch* calls one function once for each task, in any order and on any threads, and ends before the next begins. The
setup functions run once, at load time, and fill the prepared buffers from the constants. The stages run in every run.
`args` holds these addresses, of which a setup function gets the first three groups, with a null status:

    status, constants..., prepared buffers..., inputs..., outputs..., scratch buffers...

The kernel's settings give the tasks of each function (`setup` and `stages`), and the offset of each buffer followed by
the size of them all (`prepared`, and `scratch` within the workspace). `packs` divides the setup into independent parts.
Each lists its `setup` functions, the `constants` that they read and the `prepared` buffers that they fill, and has a
`digest` of what they do. Packs that agree in digest, sizes and constants share their buffers, whatever their kernels.
`stage_constants` lists the constants that are still read after the setup.

A kernel with run-time sizes has one more input, an array of int64 that holds each symbol at its number. Its tasks may
be formulas in the symbols (`formulas.py`), and it adds to a scratch buffer's address whatever offset depends on them.

Generated CUDA is a cubin whose functions take only pointers. Its settings list the grid, the block and the arguments
of each call (`cuda.generated.KernelCalls`). Its grids are fixed, and its table of sizes is the last argument, on the
device. An ONNX Runtime or OpenVINO kernel is an ONNX model without its large weights.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from intarsia.graph.sizes import Size
from intarsia.runtime.engine import Launch


@dataclass(frozen=True)
class Kernel:
    """A compiled region, as a plan stores it. It holds no weight values, so it suits any copy of the model."""

    binary: bytes = b""
    settings: Mapping[str, Any] = field(default_factory=dict)  # JSON
    constants: tuple[str, ...] = ()  # the region's constants that `load` needs, in order
    workspace_bytes: int | Size = 0  # scratch memory that other kernels may overwrite between runs
    faults: tuple[str, ...] = ()  # the error for each non-zero status, from 1
    adjacent_outputs: bool = False  # whether each output must start at the first aligned byte after the one before
    sizes: tuple[int | Size, ...] = ()  # the symbols that it reads from the table of run-time sizes
    appends: tuple[tuple[int, int], ...] = ()  # an input and an output that begins with it, which may share an address
    source: bytes = b""  # of generated C, for an export
    flags: tuple[str, ...] = ()  # with which that is compiled


@runtime_checkable
class DeviceStep(Protocol):
    """A loaded kernel that works on the engine's memory, with shapes that are known before it runs."""

    def bind(self, inputs: Sequence[int], outputs: Sequence[int], workspace: int, status: int) -> Sequence[Launch]:
        """Fill in the addresses. `status` points at an int32 that the kernel sets when it meets a fault.

        The step may be bound many times, and outlives its launches.
        """


class HostStep(Protocol):
    """A loaded kernel that takes and returns row-major NumPy arrays, of any shape. Safe across threads."""

    def run(self, inputs: Sequence[Any]) -> Sequence[Any]:
        """The results belong to the caller."""
