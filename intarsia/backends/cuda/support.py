"""What the three GPU backends share."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, Literal

import numpy as np

from intarsia.backends.protocol import Kernel
from intarsia.devices.device import Target
from intarsia.errors import UnavailableError, UnsupportedError
from intarsia.graph.ir import HALF_TYPES, Array, DType, Graph, Node
from intarsia.layout.order import Layouts
from intarsia.runtime.cuda.engine import CudaEngine
from intarsia.runtime.engine import Engine

ALIGNED_BYTES = 16  # the libraries' fastest kernels need each row aligned so

Operand = tuple[Literal["input", "constant"], int]
"""Where a library call finds a tensor: its place among the region's inputs, or among the kernel's constants."""


def family_of(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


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


def accepted(offered: Sequence[Layouts], describe: Callable[[Layouts], object]) -> list[Layouts]:
    """The layouts for which a call can be described. If there is none, the first refusal is raised."""
    taken, refusals = [], []
    for layouts in offered:
        try:
            describe(layouts)
            taken.append(layouts)
        except UnsupportedError as refusal:
            refusals.append(refusal)
    if refusals and not taken:
        raise refusals[0]
    return taken


def pattern_table(patterns: Sequence[str], rules: Sequence[Mapping[str, Any]] = ()) -> Mapping[str, Any]:
    """A rule for the matches that have one result and hide no value that is needed elsewhere."""
    table = {"rule": "union", "subs": [*({"rule": "pattern", "pattern": pattern} for pattern in patterns), *rules]}
    distinct = {"rule": "combine", "sub": table, "combiners": []}  # with no combiner, it only drops repeats
    return {"rule": "only_valid", "sub": distinct, "max_exits": 1}


def library_anchor(region: Graph, kinds: Sequence[str], library: str) -> tuple[Node, DType]:
    """The region's one heavy node and its element type, after the checks that hold for any library call."""
    anchors = [node for node in region.nodes if node.kind in kinds]
    if len(anchors) != 1:
        raise UnsupportedError(f"a {library} call holds one {' or '.join(kinds)}, and the region has {len(anchors)}")
    if len(region.outputs) != 1:
        raise UnsupportedError(f"a {library} call has one result, and the region has {len(region.outputs)}")
    for node in region.nodes:
        if not region.is_static(node):
            raise UnsupportedError(f"the shapes of {node.kind} are known only at run time")
        if "broadcast" in node.attributes and node.kind != "Gemm":
            raise UnsupportedError("broadcasting by attribute predates opset 7")
    if any(0 in region.types[name].dims for name in anchors[0].reads + anchors[0].writes):
        raise UnsupportedError(f"{library} takes no empty tensor")
    dtype = region.types[anchors[0].outputs[0]].element
    if dtype != np.float32 and dtype not in HALF_TYPES:
        raise UnsupportedError(f"{library} is used for float32, float16 and bfloat16, not for {dtype}")
    return anchors[0], dtype


def operand_of(region: Graph, name: str, constants: list[str]) -> Operand:
    """A constant is added to `constants` if it is not yet there."""
    if name in region.inputs:
        return "input", region.inputs.index(name)
    if name not in region.constants:
        raise UnsupportedError(f"the call cannot compute an operand with {region.nodes[region.producer[name]].kind}")
    if name not in constants:
        constants.append(name)
    return "constant", constants.index(name)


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
