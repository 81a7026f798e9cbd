"""Loads a product, and binds it to a plan's memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from intarsia.devices.cuda import import_cupy
from intarsia.devices.device import Target
from intarsia.errors import UnavailableError, UnsupportedError
from intarsia.graph.sizes import Extent, ceiling, fixed
from intarsia.graph.types import Array, dtype_named
from intarsia.runtime.cuda import generated
from intarsia.runtime.cuda.cublas.errata import known_fault
from intarsia.runtime.cuda.cublas.library import MatmulAlgorithm, MatmulDescriptors, handle_for, library_version
from intarsia.runtime.cuda.cublas.packing import WeightPacking
from intarsia.runtime.cuda.cublas.product import CublasCall, MatmulProblem
from intarsia.runtime.cuda.engine import CudaEngine, CudaLaunch
from intarsia.runtime.cuda.faults import with_scans
from intarsia.runtime.cuda.operands import LoadedOperands, suited_engine
from intarsia.runtime.cuda.sized import at_sizes, for_each_size, reserved_workspace
from intarsia.runtime.engine import ALIGNMENT, Engine
from intarsia.runtime.formulas import Sizes
from intarsia.runtime.kernel import DeviceStep, Kernel

_OFFERS = 8


def load(kernel: Kernel, constants: Sequence[Array], target: Target, engine: Engine) -> DeviceStep:
    engine = suited_engine(engine, kernel, library_version())
    step: DeviceStep = CublasStep(kernel, constants, engine)
    if facts := kernel.settings.get("dequantiser"):
        own = constants[facts["first_constant"] :]
        dequantiser = generated.load(Kernel(kernel.binary, facts["settings"]), own, target, engine)
        step = DequantisingStep(dequantiser, step, facts["weight_bytes"])
    return with_scans(step, kernel, engine)


@dataclass(frozen=True)
class DequantisingStep:
    """The weights stay narrow on the device. Each run widens them into the start of the workspace."""

    dequantiser: DeviceStep
    product: DeviceStep
    weight_bytes: int

    def bind(self, inputs: Sequence[int], outputs: Sequence[int], workspace: int, status: int) -> list[CudaLaunch]:
        """Only the first input is the product's. A ranged step's last one is the table of sizes."""
        rest = workspace + self.weight_bytes
        return [
            *self.dequantiser.bind([], [workspace], rest, status),
            *self.product.bind([inputs[0], workspace], outputs, rest, status),
        ]


def staging_bytes(packing: WeightPacking, product: MatmulProblem) -> Extent:
    """A padded result lies at the start of the workspace."""
    nbytes = product.result.rows * product.result.row_stride * dtype_named(product.result_dtype).itemsize
    return ceiling(nbytes, ALIGNMENT) * ALIGNMENT if packing.padding else 0


class CublasStep:
    def __init__(self, kernel: Kernel, constants: Sequence[Array], engine: CudaEngine) -> None:
        self._call = call = CublasCall.model_validate(kernel.settings["call"])
        self._packing = WeightPacking.model_validate(kernel.settings["schedule"])
        self._algorithm = MatmulAlgorithm.model_validate(kernel.settings["schedule"])
        self._product = at_sizes(self._packing.product(call))  # as it was tuned
        self._sizes, self._architecture = kernel.sizes, engine.architecture
        if fault := known_fault(self._algorithm, self._product, engine.architecture):
            raise UnavailableError(f"in {library_version()}, the plan's algorithm {fault}; tune the model again here")
        self._operands = LoadedOperands(call.operands, constants, engine)
        if call.weights:
            roles = ("right", "bias") if call.product.bias else ("right",)
            pack = partial(self._packing.pack, call, constants)
            self._operands.add_prepared(roles, (self._packing, call.weights, call.is_wide), pack)
        with engine.current():
            self._handle = handle_for(engine.index)

    def bind(self, inputs: Sequence[int], outputs: Sequence[int], workspace: int, status: int) -> list[CudaLaunch]:
        return for_each_size(self._sizes, partial(self._launches, inputs, outputs, workspace))

    def _algorithm_for(self, product: MatmulProblem, matmul: MatmulDescriptors) -> MatmulAlgorithm:
        """The tuned one wherever the library offers it, and otherwise the library's favourite."""
        if product == self._product:
            return self._algorithm
        offers = matmul.algorithms(
            self._handle, _OFFERS, reserved_workspace(self._algorithm.workspace_bytes, self._sizes)
        )
        if not (sound := [each for each in offers if not known_fault(each, product, self._architecture)]):
            raise UnsupportedError("cuBLASLt has no algorithm for a product")
        return next((each for each in sound if each.algorithm == self._algorithm.algorithm), sound[0])

    def _launches(
        self, inputs: Sequence[int], outputs: Sequence[int], workspace: int, sizes: Sizes, table: int
    ) -> list[CudaLaunch]:
        call, pointers = at_sizes(self._call, sizes), self._operands.pointers(inputs)
        size = dtype_named(call.product.result_dtype).itemsize
        if len(outputs) > 1:  # each has room for the largest size seen so far
            call.product.result.batch_stride = (outputs[1] - outputs[0]) // size
        product = self._packing.product(call)
        matmul = MatmulDescriptors(product, pointers.pop("bias", 0))
        algorithm, staging = self._algorithm_for(product, matmul), fixed(staging_bytes(self._packing, product))
        result = outputs[0] + call.result_start * size
        pointers |= {"result": workspace if staging else result, "workspace": workspace + staging}
        pointers.setdefault("residual", pointers["result"])  # unread when beta is 0

        def multiply(engine: CudaEngine) -> None:
            matmul.run(self._handle, algorithm, stream=engine.stream.ptr, **pointers)

        def drop_padding(engine: CudaEngine) -> None:
            runtime, wanted = import_cupy().cuda.runtime, call.product.result
            kind = runtime.memcpyDeviceToDevice
            rows = (result, wanted.row_stride * size, workspace, product.result.row_stride * size)
            runtime.memcpy2DAsync(*rows, wanted.columns * size, wanted.rows, kind, engine.stream.ptr)

        return [multiply, drop_padding] if staging else [multiply]
