"""The `cublas` backend. A schedule is one of the algorithms that the library's heuristic offers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from intarsia.backends.cublas.library import Algorithm, Matmul, handle_for, library_version
from intarsia.backends.cublas.matching import match_product
from intarsia.backends.cublas.patterns import product_patterns
from intarsia.backends.cublas.product import Operands, Product
from intarsia.backends.cuda_support import Operand, accepted, family_of, pattern_table, stamp, suited_engine
from intarsia.backends.protocol import Kernel, Schedule, ScheduleSpace
from intarsia.devices.cuda import current_device, import_cupy
from intarsia.devices.cuda_engine import CudaEngine, CudaLaunch
from intarsia.devices.device import Device, DeviceKind, Target
from intarsia.devices.engine import Engine
from intarsia.graph.ir import Array, Graph
from intarsia.layout.order import Layouts

_VERSION = 1  # raise it whenever the call for some region changes


class CublasBackend:
    name = "cublas"
    devices: tuple[DeviceKind, ...] = ("cuda",)

    def version(self, device: Device) -> str:
        import_cupy()
        return f"calls {_VERSION}, {library_version()}"

    def rule(self) -> Mapping[str, Any]:
        return pattern_table(product_patterns())

    def layouts(self, region: Graph, offered: Sequence[Layouts], target: Target) -> Sequence[Layouts]:
        return accepted(offered, lambda layouts: match_product(region, layouts, target.precision))

    def schedules(self, region: Graph, layouts: Layouts, target: Target) -> ScheduleSpace:
        product = match_product(region, layouts, target.precision).product
        schedules = tuple(algorithm.model_dump() for algorithm in _algorithms(product))
        # The heuristic sees everything but the factors, the epilogue included.
        return ScheduleSpace(schedules, family_of([self.name, product.model_dump(exclude={"alpha", "beta"})]))

    def compile(self, region: Graph, layouts: Layouts, schedule: Schedule, target: Target) -> Kernel:
        match = match_product(region, layouts, target.precision)
        algorithm = Algorithm.model_validate(schedule) if schedule else _algorithms(match.product)[0]
        settings = {
            **stamp(library_version(), target),
            "product": match.product.model_dump(mode="json"),
            "operands": match.operands.model_dump(mode="json"),
            "algorithm": algorithm.model_dump(mode="json"),
        }
        return Kernel(settings=settings, constants=match.constants, workspace_bytes=algorithm.workspace_bytes)

    def load(self, kernel: Kernel, constants: Sequence[Array], target: Target, engine: Engine) -> CublasStep:
        return CublasStep(kernel, constants, suited_engine(engine, kernel, library_version()))


def _algorithms(product: Product) -> list[Algorithm]:
    return Matmul(product).algorithms(handle_for(current_device()))


class CublasStep:
    def __init__(self, kernel: Kernel, constants: Sequence[Array], engine: CudaEngine) -> None:
        self._product = Product.model_validate(kernel.settings["product"])
        self._operands = Operands.model_validate(kernel.settings["operands"])
        self._algorithm = Algorithm.model_validate(kernel.settings["algorithm"])
        self._constants = [engine.upload(array) for array in constants]
        with engine.current():
            self._handle = handle_for(engine.index)

    def bind(self, inputs: Sequence[int], outputs: Sequence[int], workspace: int, status: int) -> list[CudaLaunch]:
        def address(operand: Operand) -> int:
            role, number = operand
            return inputs[number] if role == "input" else self._constants[number].pointer

        operands = self._operands
        matmul = Matmul(self._product, address(operands.bias) if operands.bias else 0)
        pointers = {
            "left": address(operands.left),
            "right": address(operands.right),
            "residual": address(operands.residual) if operands.residual else outputs[0],  # unread when beta is 0
            "result": outputs[0],
            "workspace": workspace,
        }
        return [lambda engine: matmul.run(self._handle, self._algorithm, stream=engine.stream.ptr, **pointers)]
