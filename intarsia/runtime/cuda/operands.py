"""What the GPU's loaders share: whether a kernel suits this machine, and where its operands are."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Literal

from intarsia.devices.device import Target
from intarsia.errors import UnavailableError
from intarsia.graph.types import Array
from intarsia.runtime.cuda.engine import CudaEngine
from intarsia.runtime.engine import Engine
from intarsia.runtime.kernel import Kernel

ALIGNED_BYTES = 16  # the libraries' fastest kernels need each row aligned so

Operand = tuple[Literal["input", "constant"], int]
"""Where a library call finds a tensor: its place among the region's inputs, or among the kernel's constants."""


def stamp(library: str, target: Target) -> dict[str, str]:
    """The settings by which `suited_engine` knows what a kernel was made for."""
    return {"library": library, "architecture": target.device.isa}


def suited_engine(engine: Engine, kernel: Kernel, library: str) -> CudaEngine:
    if not isinstance(engine, CudaEngine):
        raise UnavailableError("the kernel was made for a GPU, and this is a CPU; tune the model again here")
    for key, here in (("architecture", engine.architecture), ("library", library)):
        if kernel.settings[key] != here:
            raise UnavailableError(
                f"the kernel was made for {kernel.settings[key]}, and this machine has {here}; "
                "tune the model again here"
            )
    return engine


class LoadedOperands:
    """A library call's operands by role, with the constant ones on the device."""

    def __init__(self, operands: Mapping[str, Operand], constants: Sequence[Array], engine: CudaEngine) -> None:
        self._constants, self._engine = constants, engine
        self._inputs = {role: number for role, (source, number) in operands.items() if source == "input"}
        self._memory = {
            role: engine.upload(constants[number]) for role, (_, number) in operands.items() if role not in self._inputs
        }

    def add_prepared(self, roles: Sequence[str], recipe: object, prepare: Callable[[], Mapping[str, Array]]) -> None:
        """Operands that are made of the constants. `recipe` says all that `prepare` depends on besides."""
        made = cache(prepare)

        def operand(role: str) -> Array:
            return made()[role]

        for role in roles:
            self._memory[role] = self._engine.prepared(self._constants, f"{role} {recipe!r}", partial(operand, role))

    def pointers(self, inputs: Sequence[int]) -> dict[str, int]:
        pointers = {role: inputs[number] for role, number in self._inputs.items()}
        return pointers | {role: memory.pointer for role, memory in self._memory.items()}
