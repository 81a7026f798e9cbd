"""What a backend implements. It registers under the entry-point group `intarsia.backends`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from intarsia.devices.device import Device, DeviceKind, Target
from intarsia.graph.ir import Array, Graph
from intarsia.layout.order import Layouts
from intarsia.runtime.engine import Engine
from intarsia.runtime.kernel import DeviceStep, HostStep, Kernel

Schedule = Mapping[str, Any]
"""One way to build a region, as JSON: tile sizes, a block size, a library's algorithm."""


@dataclass(frozen=True)
class ScheduleSpace:
    schedules: tuple[Schedule, ...] = ({},)  # the default comes first
    family: str = ""  # regions of one non-empty family have the same space, and much the same winners
    opaque: bool = False  # whether the schedules mean nothing at another shape, as a library's algorithms do


class Backend(Protocol):
    """Methods that take a region raise `UnsupportedError` with the reason when they cannot run it.

    Importing and constructing a backend needs neither its device nor its libraries.
    """

    name: str
    devices: tuple[DeviceKind, ...]

    def version(self, device: Device) -> str:
        """Changes whenever its kernels might. Raises `UnavailableError` if it cannot run here.

        The device's generator leaves out what it emits, since each of its costs has a digest of that.
        """

    def rule(self) -> Mapping[str, Any]:
        """Its partition rule, in the JSON form of the rule language."""

    def layouts(self, region: Graph, offered: Sequence[Layouts], target: Target) -> Sequence[Layouts]:
        """Those of the offered boundary layouts that it takes. Row-major is always offered, and first.

        This is also the quick test of support: it compiles nothing and needs no device.
        """

    def schedules(self, region: Graph, layouts: Layouts, target: Target) -> ScheduleSpace: ...

    def compile(self, region: Graph, layouts: Layouts, schedule: Schedule, target: Target) -> Kernel:
        """Called from several threads at once."""

    def load(self, kernel: Kernel, constants: Sequence[Array], target: Target, engine: Engine) -> DeviceStep | HostStep:
        """Raises `UnavailableError` if the kernel does not suit this machine's device or libraries."""


@runtime_checkable
class Generator(Protocol):
    """A backend that writes source code. The device's generator also converts between layouts."""

    suffix: str  # of a source file

    def source(self, region: Graph, layouts: Layouts, schedule: Schedule, target: Target) -> str:
        """A file that compiles alone. Needs no device."""

    def code_digest(self, region: Graph, layouts: Layouts, schedule: Schedule, target: Target) -> str:
        """Of the source and how it is launched. `compile` gives the same as `settings["code"]`."""


@runtime_checkable
class WeightPacker(Protocol):
    """A backend whose schedules decide how weights are packed. The bands of a ranged plan share one packing."""

    def packing(self, schedule: Schedule) -> Schedule:
        """The part of a schedule that decides it."""

    def repacked(self, schedule: Schedule, packing: Schedule) -> Schedule:
        """The nearest schedule that packs so."""


def takes_ranges(backend: Backend) -> bool:
    """A backend is offered regions with run-time sizes only if it has a true attribute of this name."""
    return bool(getattr(backend, "takes_ranges", False))


def plans_each_size(backend: Backend) -> bool:
    """A true attribute of this name says that its kernels take run-time sizes, and are planned anew for each."""
    return bool(getattr(backend, "plans_each_size", False))


@runtime_checkable
class Runtime(Protocol):
    """A backend that can run a whole model alone. It is a baseline, and its touching partitions are merged."""

    def compile_model(self, source: Graph, graph: Graph, schedule: Schedule, target: Target) -> Kernel:
        """Compile `source`, the model as written. `graph` is the same model with its types known."""

    def plain_call(
        self, kernel: Kernel, constants: Sequence[Array], target: Target, feeds: Mapping[str, Any]
    ) -> Callable[[], object]:
        """Runs a compiled model as the runtime's own users would, with none of our checks. The race times this."""
