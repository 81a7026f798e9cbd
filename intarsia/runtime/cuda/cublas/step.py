"""Loads a product, and binds it to a plan's memory."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from intarsia.devices.cuda import import_cupy
from intarsia.devices.device import Target
from intarsia.errors import UnavailableError
from intarsia.graph.types import Array, dtype_named
from intarsia.runtime.cuda.cublas.errata import known_fault
from intarsia.runtime.cuda.cublas.library import MatmulAlgorithm, MatmulDescriptors, handle_for, library_version
from intarsia.runtime.cuda.cublas.packing import WeightPacking
from intarsia.runtime.cuda.cublas.product import CublasCall, MatmulProblem
from intarsia.runtime.cuda.engine import CudaEngine, CudaLaunch
from intarsia.runtime.cuda.faults import with_scans
from intarsia.runtime.cuda.operands import LoadedOperands, suited_engine
from intarsia.runtime.engine import Engine, aligned
from intarsia.runtime.kernel import DeviceStep, Kernel


def load(kernel: Kernel, constants: Sequence[Array], target: Target, engine: Engine) -> DeviceStep:
    engine = suited_engine(engine, kernel, library_version())
    return with_scans(CublasStep(kernel, constants, engine), kernel, engine)


def staging_bytes(packing: WeightPacking, product: MatmulProblem) -> int:
    """A padded result lies at the start of the workspace."""
    result = product.result
    return (
        aligned(result.rows * result.row_stride * dtype_named(product.result_dtype).itemsize) if packing.padding else 0
    )


class CublasStep:
    def __init__(self, kernel: Kernel, constants: Sequence[Array], engine: CudaEngine) -> None:
        self._call = call = CublasCall.model_validate(kernel.settings["call"])
        self._packing = WeightPacking.model_validate(kernel.settings["schedule"])
        self._algorithm = MatmulAlgorithm.model_validate(kernel.settings["schedule"])
        self._product = self._packing.product(call)
        if fault := known_fault(self._algorithm, self._product, engine.architecture):
            raise UnavailableError(f"in {library_version()}, the plan's algorithm {fault}; tune the model again here")
        self._operands = LoadedOperands(call.operands, constants, engine)
        if call.weights:
            roles = ("right", "bias") if call.product.bias else ("right",)
            pack = partial(self._packing.pack, call, constants)
            self._operands.add_prepared(
                roles, (self._packing, call.weights, len(call.weights) > call.product.batch), pack
            )
        with engine.current():
            self._handle = handle_for(engine.index)

    def bind(self, inputs: Sequence[int], outputs: Sequence[int], workspace: int, status: int) -> list[CudaLaunch]:
        pointers = self._operands.pointers(inputs)
        matmul = MatmulDescriptors(self._product, pointers.pop("bias", 0))
        staging = staging_bytes(self._packing, self._product)
        size = dtype_named(self._product.result_dtype).itemsize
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
