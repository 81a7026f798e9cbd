"""Loads generated C kernels, and packs their weights."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from intarsia.devices.cpu import cpu_device, instruction_set, supports
from intarsia.devices.device import Target
from intarsia.errors import UnavailableError
from intarsia.graph.types import Array
from intarsia.runtime.cpu.calls import stage_arguments, weight_arguments, weight_packs
from intarsia.runtime.cpu.engine import CpuLaunch
from intarsia.runtime.cpu.native import Library, load_library
from intarsia.runtime.engine import Engine, Memory
from intarsia.runtime.kernel import Kernel


def load(kernel: Kernel, constants: Sequence[Array], target: Target, engine: Engine) -> CStep:
    if not supports(target.device.isa):
        raise UnavailableError(f"its kernels use {target.device.isa}, which this CPU lacks")
    for extension in kernel.settings.get("extensions", ()):
        if extension not in instruction_set(cpu_device()).extensions:
            raise UnavailableError(f"its kernels use {extension}, which this CPU lacks")
    settings, library = kernel.settings, load_library(kernel.binary)
    uploaded = list(map(engine.upload, constants))
    prepared: dict[int, int] = {}
    used: dict[tuple[object, ...], _PackedWeights] = {}
    fresh: list[int] = []  # the setup functions whose results are not there yet
    for pack in weight_packs(settings, constants):
        if (packed := used.get(pack.key) or _packed_weights.get(pack.key)) is None:
            packed = _PackedWeights(list(map(engine.allocate, pack.buffers.values())), pack.sources)
            fresh += pack.setup
        used[pack.key] = packed
        prepared.update(zip(pack.buffers, (memory.pointer for memory in packed.buffers), strict=True))
    addresses = weight_arguments([memory.pointer for memory in uploaded], prepared)
    if fresh:
        setup = _launches(library, "setup", settings["setup"], [0, *addresses])
        engine.segment([[setup[number] for number in sorted(fresh)]]).run()
    _packed_weights.update(used)  # only now that they are filled
    return CStep(library, settings, addresses, [*uploaded, *used.values()])


@dataclass(frozen=True)
class _PackedWeights:
    """Kernels that pack the same arrays in the same way share one copy, as those for several sizes often do."""

    buffers: Sequence[Memory]
    sources: Sequence[Array]  # held, so that no other array gets their identities


_packed_weights: WeakValueDictionary[tuple[object, ...], _PackedWeights] = WeakValueDictionary()


@dataclass(frozen=True)
class CStep:
    library: Library
    settings: Mapping[str, Any]
    addresses: Sequence[int]  # of the constants and the prepared buffers
    owners: Sequence[object]  # which keep those valid

    def bind(self, inputs: Sequence[int], outputs: Sequence[int], workspace: int, status: int) -> list[CpuLaunch]:
        arguments = stage_arguments(self.settings, self.addresses, inputs, outputs, workspace, status)
        return _launches(self.library, "stage", self.settings["stages"], arguments)


def _launches(library: Library, prefix: str, tasks: Sequence[int | str], arguments: Sequence[int]) -> list[CpuLaunch]:
    return [CpuLaunch(library.address(f"{prefix}{number}"), arguments, count) for number, count in enumerate(tasks)]
