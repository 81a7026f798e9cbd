"""The `cublas` backend. A schedule is a packing of the weights, and an algorithm that the library offers for it."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from intarsia.backends.cuda.cublas.library import Algorithm, Matmul, handle_for, library_version
from intarsia.backends.cuda.cublas.packing import Packing, packings
from intarsia.backends.cuda.cublas.patterns import product_rule
from intarsia.backends.cuda.cublas.product import Call, Product
from intarsia.backends.cuda.cublas.regions import match_call
from intarsia.backends.cuda.support import LoadedOperands, accepted, family_of, stamp, suited_engine
from intarsia.backends.protocol import Kernel, Schedule, ScheduleSpace
from intarsia.devices.cuda import current_device, import_cupy
from intarsia.devices.device import Device, DeviceKind, Target
from intarsia.errors import UnsupportedError
from intarsia.graph.ir import Array, Graph
from intarsia.layout.order import Layouts
from intarsia.runtime.cuda.engine import CudaEngine, CudaLaunch
from intarsia.runtime.engine import Engine, aligned

_VERSION = 2  # raise it whenever the call for some region changes
_MOST_SCHEDULES = 16


class CublasBackend:
    name = "cublas"
    devices: tuple[DeviceKind, ...] = ("cuda",)

    def version(self, device: Device) -> str:
        import_cupy()
        return f"calls {_VERSION}, {library_version()}"

    def rule(self) -> Mapping[str, Any]:
        return product_rule()

    def layouts(self, region: Graph, offered: Sequence[Layouts], target: Target) -> Sequence[Layouts]:
        return accepted(offered, lambda layouts: match_call(region, layouts, target.precision))

    def schedules(self, region: Graph, layouts: Layouts, target: Target) -> ScheduleSpace:
        call, _ = match_call(region, layouts, target.precision)
        # The heuristic sees everything but the factors, the epilogue included.
        products = [packing.product(call).model_dump(exclude={"alpha", "beta"}) for packing in packings(call)]
        return ScheduleSpace(_schedules(call), family_of([self.name, products]))

    def compile(self, region: Graph, layouts: Layouts, schedule: Schedule, target: Target) -> Kernel:
        call, constants = match_call(region, layouts, target.precision)
        schedule = schedule or _schedules(call)[0]
        packing, algorithm = Packing.model_validate(schedule), Algorithm.model_validate(schedule)
        settings = {
            **stamp(library_version(), target),
            "call": call.model_dump(mode="json"),
            "schedule": dict(schedule),
        }
        return Kernel(
            settings=settings,
            constants=constants,
            workspace_bytes=_staging_bytes(packing, packing.product(call)) + algorithm.workspace_bytes,
            adjacent_outputs=len(region.outputs) > 1,
        )

    def load(self, kernel: Kernel, constants: Sequence[Array], target: Target, engine: Engine) -> CublasStep:
        return CublasStep(kernel, constants, suited_engine(engine, kernel, library_version()))


def _schedules(call: Call) -> tuple[Schedule, ...]:
    """Each packing's favourite comes before any second choice."""
    handle, ways = handle_for(current_device()), packings(call)

    def offers(packing: Packing) -> list[Schedule]:
        algorithms = Matmul(packing.product(call)).algorithms(handle, _MOST_SCHEDULES // len(ways))
        return [{**packing.model_dump(), **algorithm.model_dump()} for algorithm in algorithms]

    schedules = tuple(schedule for rank in itertools.zip_longest(*map(offers, ways)) for schedule in rank if schedule)
    if not schedules:
        raise UnsupportedError("cuBLASLt has no algorithm for this product on this GPU")
    return schedules


def _staging_bytes(packing: Packing, product: Product) -> int:
    """A padded result lies at the start of the workspace."""
    result = product.result
    return aligned(result.rows * result.row_stride * np.dtype(product.result_dtype).itemsize) if packing.padding else 0


class CublasStep:
    def __init__(self, kernel: Kernel, constants: Sequence[Array], engine: CudaEngine) -> None:
        self._call = call = Call.model_validate(kernel.settings["call"])
        self._packing = Packing.model_validate(kernel.settings["schedule"])
        self._algorithm = Algorithm.model_validate(kernel.settings["schedule"])
        self._product = self._packing.product(call)
        self._operands = LoadedOperands(call.operands, constants, engine)
        if call.weights:
            roles = ("right", "bias") if call.product.bias else ("right",)
            pack = partial(self._packing.pack, call, constants)
            self._operands.add_prepared(roles, (self._packing, call.weights), pack)
        with engine.current():
            self._handle = handle_for(engine.index)

    def bind(self, inputs: Sequence[int], outputs: Sequence[int], workspace: int, status: int) -> list[CudaLaunch]:
        pointers = self._operands.pointers(inputs)
        matmul = Matmul(self._product, pointers.pop("bias", 0))
        staging = _staging_bytes(self._packing, self._product)
        size = np.dtype(self._product.result_dtype).itemsize
        result = outputs[0] + self._call.result_start * size
        pointers |= {"result": workspace if staging else result, "workspace": workspace + staging}
        pointers.setdefault("residual", pointers["result"])  # unread when beta is 0

        def multiply(engine: CudaEngine) -> None:
            matmul.run(self._handle, self._algorithm, stream=engine.stream.ptr, **pointers)

        def drop_padding(engine: CudaEngine) -> None:
            runtime, wanted = import_cupy().cuda.runtime, self._call.product.result
            kind = runtime.memcpyDeviceToDevice
            rows = (result, wanted.row_stride * size, workspace, self._product.result.row_stride * size)
            runtime.memcpy2DAsync(*rows, wanted.columns * size, wanted.rows, kind, engine.stream.ptr)

        return [multiply, drop_padding] if staging else [multiply]
