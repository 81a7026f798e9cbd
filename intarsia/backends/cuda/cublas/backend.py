"""The `cublas` backend. A schedule is a packing of the weights, and an algorithm that the library offers for it."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from intarsia.backends.cuda.cublas.narrow_weights import split_narrow_product
from intarsia.backends.cuda.cublas.patterns import product_rule
from intarsia.backends.cuda.cublas.regions import match_call
from intarsia.backends.cuda.cupy import CupyBackend
from intarsia.backends.cuda.support import accepted, family_of, sizes_of
from intarsia.backends.protocol import Schedule, ScheduleSpace
from intarsia.devices.cuda import current_device, import_cupy
from intarsia.devices.device import Device, DeviceKind, Target
from intarsia.errors import UnsupportedError
from intarsia.graph.ir import Graph
from intarsia.layout.order import Layouts
from intarsia.runtime.cuda.cublas.errata import known_fault
from intarsia.runtime.cuda.cublas.library import MatmulAlgorithm, MatmulDescriptors, handle_for, library_version
from intarsia.runtime.cuda.cublas.packing import WeightPacking, packings
from intarsia.runtime.cuda.cublas.product import CublasCall
from intarsia.runtime.cuda.cublas.step import load, staging_bytes
from intarsia.runtime.cuda.operands import stamp
from intarsia.runtime.cuda.sized import at_sizes, reserved_workspace
from intarsia.runtime.engine import aligned
from intarsia.runtime.kernel import Kernel

_VERSION = 3  # raise it whenever the call for some region changes
_MOST_SCHEDULES = 16


class CublasBackend:
    name = "cublas"
    devices: tuple[DeviceKind, ...] = ("cuda",)
    load = staticmethod(load)
    takes_ranges = plans_each_size = True

    def version(self, device: Device) -> str:
        import_cupy()
        return f"calls {_VERSION}, {library_version()}"

    def rule(self) -> Mapping[str, Any]:
        return product_rule()

    def layouts(self, region: Graph, offered: Sequence[Layouts], target: Target) -> Sequence[Layouts]:
        product, dequantiser = split_narrow_product(region)
        if dequantiser:
            CupyBackend().layouts(dequantiser, [{}], target)
        return accepted(offered, lambda layouts: match_call(product, layouts, target.precision))

    def schedules(self, region: Graph, layouts: Layouts, target: Target) -> ScheduleSpace:
        call, _ = match_call(split_narrow_product(region)[0], layouts, target.precision)
        # The heuristic sees everything but the factors, the epilogue included.
        products = [packing.product(call).model_dump(exclude={"alpha", "beta"}) for packing in packings(call)]
        return ScheduleSpace(_schedules(call, target), family_of([self.name, products]), opaque=True)

    def compile(self, region: Graph, layouts: Layouts, schedule: Schedule, target: Target) -> Kernel:
        product, dequantiser = split_narrow_product(region)
        call, constants = match_call(product, layouts, target.precision)
        schedule = schedule or _schedules(call, target)[0]
        packing, algorithm = WeightPacking.model_validate(schedule), MatmulAlgorithm.model_validate(schedule)
        settings = {
            **stamp(library_version(), target),
            "call": call.model_dump(mode="json"),
            "schedule": dict(schedule),
        }
        kernel = Kernel(
            settings=settings,
            constants=constants,
            workspace_bytes=staging_bytes(packing, packing.product(call))
            + reserved_workspace(algorithm.workspace_bytes, sizes_of(region)),
            sizes=sizes_of(region),
            adjacent_outputs=len(region.outputs) > 1,
        )
        return _with_dequantiser(kernel, dequantiser, target) if dequantiser else kernel


def _with_dequantiser(product: Kernel, region: Graph, target: Target) -> Kernel:
    kernel, nbytes = CupyBackend().compile(region, {}, {}, target), aligned(region.types[region.outputs[0]].nbytes)
    facts = {"settings": kernel.settings, "first_constant": len(product.constants), "weight_bytes": nbytes}
    return replace(
        product,
        binary=kernel.binary,
        settings={**product.settings, "dequantiser": facts},
        constants=product.constants + kernel.constants,
        workspace_bytes=nbytes + kernel.workspace_bytes + product.workspace_bytes,
    )


def _schedules(call: CublasCall, target: Target) -> tuple[Schedule, ...]:
    """Each packing's favourite comes before any second choice."""
    handle, ways = handle_for(current_device()), packings(call)

    def offers(packing: WeightPacking) -> list[Schedule]:
        product = at_sizes(packing.product(call))
        algorithms = MatmulDescriptors(product).algorithms(handle, _MOST_SCHEDULES // len(ways))
        sound = [each for each in algorithms if not known_fault(each, product, target.device.isa)]
        return [{**packing.model_dump(), **algorithm.model_dump()} for algorithm in sound]

    schedules = tuple(schedule for rank in itertools.zip_longest(*map(offers, ways)) for schedule in rank if schedule)
    if not schedules:
        raise UnsupportedError("cuBLASLt has no algorithm for this product on this GPU")
    return schedules
