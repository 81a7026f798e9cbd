"""Loads generated C kernels, and packs their weights."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from intarsia.devices.cpu import supports
from intarsia.devices.device import Target
from intarsia.errors import UnavailableError
from intarsia.graph.types import Array
from intarsia.runtime.cpu.engine import CpuLaunch
from intarsia.runtime.cpu.native import Library, load_library
from intarsia.runtime.engine import Engine
from intarsia.runtime.kernel import Kernel


def load(kernel: Kernel, constants: Sequence[Array], target: Target, engine: Engine) -> CStep:
    if not supports(target.device.isa):
        raise UnavailableError(f"its kernels use {target.device.isa}, which this CPU lacks")
    settings, library = kernel.settings, load_library(kernel.binary)
    identity = (settings["packing"], *settings["prepared"], *map(id, constants))
    if (weights := _loaded_weights.get(identity)) is None:
        *offsets, size = settings["prepared"]
        uploaded, prepared = list(map(engine.upload, constants)), engine.allocate(size)
        addresses = [block.pointer for block in uploaded] + [prepared.pointer + offset for offset in offsets]
        if settings["setup"]:
            engine.segment([_launches(library, "setup", settings["setup"], [0, *addresses])]).run()
        weights = _loaded_weights[identity] = _Weights(addresses, (*constants, *uploaded, prepared))
    return CStep(library, settings, weights)


@dataclass(frozen=True)
class _Weights:
    """Kernels that pack the same arrays in the same way share one copy, as those for several sizes often do."""

    addresses: Sequence[int]  # of constants and prepared buffers
    owners: Sequence[object]  # keep the addresses valid, and the constants' identities taken


_loaded_weights: WeakValueDictionary[tuple[object, ...], _Weights] = WeakValueDictionary()


@dataclass(frozen=True)
class CStep:
    library: Library
    settings: Mapping[str, Any]
    weights: _Weights

    def bind(self, inputs: Sequence[int], outputs: Sequence[int], workspace: int, status: int) -> list[CpuLaunch]:
        scratch = [workspace + offset for offset in self.settings["scratch"][:-1]]
        arguments = [status, *self.weights.addresses, *inputs, *outputs, *scratch]
        return _launches(self.library, "stage", self.settings["stages"], arguments)


def _launches(library: Library, prefix: str, tasks: Sequence[int], arguments: Sequence[int]) -> list[CpuLaunch]:
    return [CpuLaunch(library.address(f"{prefix}{number}"), arguments, count) for number, count in enumerate(tasks)]
