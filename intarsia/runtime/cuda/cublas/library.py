"""The calls into cuBLASLt, with the constants and signatures of `cublasLt.h`.

CuPy's own wrappers refuse to run during graph capture. The library is column-major, so a row-major matrix is
described as its transpose, and the right operand goes first: (L R)' = R' L'. The bias then runs along D's rows.
"""

from __future__ import annotations

import ctypes
import weakref
from contextlib import suppress
from ctypes import POINTER, byref, c_float, c_int, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from functools import cache
from typing import Any

from pydantic import BaseModel

from intarsia.devices.cuda import INSTALL_HINT
from intarsia.errors import IntarsiaError, UnavailableError, UnsupportedError
from intarsia.graph.sizes import fixed
from intarsia.runtime.cuda.cublas.product import MatmulProblem, MatrixLayout
from intarsia.runtime.engine import ALIGNMENT

_DATA_TYPES = {"float32": 0, "float16": 2, "bfloat16": 14}
_COMPUTE_32F, _COMPUTE_32F_FAST_TF32 = 68, 77
_DESC_TRANSA, _DESC_TRANSB, _DESC_EPILOGUE, _DESC_BIAS_POINTER, _DESC_BIAS_BATCH_STRIDE = 3, 4, 7, 8, 10
_LAYOUT_BATCH_COUNT, _LAYOUT_STRIDED_BATCH_OFFSET = 5, 6
_PREF_MAX_WORKSPACE_BYTES, _PREF_REDUCTION_SCHEME_MASK = 1, 3
_EPILOGUE_DEFAULT, _EPILOGUE_RELU, _EPILOGUE_BIAS, _EPILOGUE_GELU = 1, 2, 4, 32
_REDUCTION_SCHEME_COMPUTE_TYPE = 2
_STATUS_ALLOC_FAILED, _STATUS_NOT_SUPPORTED = 3, 15

_MAX_WORKSPACE = 32 << 20

_AlgorithmData = c_uint64 * 8


class HeuristicResult(ctypes.Structure):
    _fields_ = (
        ("algo", _AlgorithmData),
        ("workspaceSize", c_size_t),
        ("state", c_int),
        ("wavesCount", c_float),
        ("reserved", c_int * 4),
    )


_SET_ATTRIBUTE = (c_void_p, c_int, c_void_p, c_size_t)
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cublasLtCreate": (POINTER(c_void_p),),
    "cublasLtMatmulDescCreate": (POINTER(c_void_p), c_int, c_int),
    "cublasLtMatmulDescSetAttribute": _SET_ATTRIBUTE,
    "cublasLtMatmulDescDestroy": (c_void_p,),
    "cublasLtMatrixLayoutCreate": (POINTER(c_void_p), c_int, c_uint64, c_uint64, c_int64),
    "cublasLtMatrixLayoutSetAttribute": _SET_ATTRIBUTE,
    "cublasLtMatrixLayoutDestroy": (c_void_p,),
    "cublasLtMatmulPreferenceCreate": (POINTER(c_void_p),),
    "cublasLtMatmulPreferenceSetAttribute": _SET_ATTRIBUTE,
    "cublasLtMatmulPreferenceDestroy": (c_void_p,),
    "cublasLtMatmulAlgoGetHeuristic": (*[c_void_p] * 7, c_int, POINTER(HeuristicResult), POINTER(c_int)),
    "cublasLtMatmulAlgoConfigGetAttribute": (*_SET_ATTRIBUTE, POINTER(c_size_t)),
    "cublasLtMatmul": (*[c_void_p] * 14, c_size_t, c_void_p),
}


class MatmulAlgorithm(BaseModel):
    """It holds only for the version of the library that offered it."""

    algorithm: str  # the library's 64 opaque bytes, in hexadecimal
    workspace_bytes: int

    @property
    def native(self) -> Any:
        return _AlgorithmData.from_buffer_copy(bytes.fromhex(self.algorithm))

    def setting(self, attribute: int) -> int:
        value, written = c_int32(), c_size_t()
        _call(
            "cublasLtMatmulAlgoConfigGetAttribute",
            self.native,
            attribute,
            byref(value),
            ctypes.sizeof(value),
            byref(written),
        )
        return value.value


@cache
def library() -> ctypes.CDLL:
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        loaded = ctypes.CDLL(load_nvidia_dynamic_lib("cublasLt").abs_path)
    except (ImportError, OSError, RuntimeError) as error:
        raise UnavailableError(f"cuBLASLt cannot be loaded ({error}); {INSTALL_HINT}") from error
    for name, parameters in SIGNATURES.items():
        getattr(loaded, name).argtypes = parameters
    loaded.cublasLtGetVersion.restype = c_size_t
    loaded.cublasLtGetStatusName.restype = ctypes.c_char_p
    return loaded


def release() -> tuple[int, int, int]:
    major, rest = divmod(library().cublasLtGetVersion(), 10_000)
    return major, rest // 100, rest % 100


def library_version() -> str:
    return f"cuBLASLt {'.'.join(map(str, release()))}"


def _call(function: str, *arguments: Any) -> None:
    if status := getattr(library(), function)(*arguments):
        message = f"{function} failed with {library().cublasLtGetStatusName(status).decode()}"
        if status == _STATUS_ALLOC_FAILED:
            raise MemoryError(message)
        # Any other failure may have spoilt the CUDA context, so it is not one of the errors that a process survives.
        raise UnsupportedError(message) if status == _STATUS_NOT_SUPPORTED else RuntimeError(message)


@cache
def handle_for(device_index: int) -> c_void_p:
    """That device must be the current one. Threads may share a handle, since each call brings its own workspace."""
    handle = c_void_p()
    try:
        _call("cublasLtCreate", byref(handle))
    except (IntarsiaError, RuntimeError) as error:
        raise UnavailableError(f"{error} on GPU {device_index}; check the driver and the free memory") from error
    return handle


class _Descriptor:
    """One of the library's opaque objects, which ctypes passes as its pointer."""

    def __init__(self, kind: str, *arguments: int) -> None:
        self._prefix = f"cublasLt{kind}"
        self._as_parameter_ = c_void_p()
        _call(f"{self._prefix}Create", byref(self._as_parameter_), *arguments)
        weakref.finalize(self, getattr(library(), f"{self._prefix}Destroy"), self._as_parameter_)

    def set(self, attribute: int, value: Any) -> None:
        _call(f"{self._prefix}SetAttribute", self, attribute, byref(value), ctypes.sizeof(value))


def _layout(matrix: MatrixLayout, dtype: str, batch: int) -> _Descriptor:
    layout = _Descriptor(
        "MatrixLayout", _DATA_TYPES[dtype], *map(fixed, (matrix.columns, matrix.rows, matrix.row_stride))
    )
    layout.set(_LAYOUT_BATCH_COUNT, c_int32(batch))
    layout.set(_LAYOUT_STRIDED_BATCH_OFFSET, c_int64(fixed(matrix.batch_stride)))
    return layout


class MatmulDescriptors:
    """A product's descriptors, which need no driver. The default `bias` address tells the heuristic its alignment."""

    def __init__(self, product: MatmulProblem, bias: int = ALIGNMENT) -> None:
        self._product = product
        compute = _COMPUTE_32F_FAST_TF32 if product.tf32 else _COMPUTE_32F
        self._operation = operation = _Descriptor("MatmulDesc", compute, _DATA_TYPES["float32"])
        operation.set(_DESC_TRANSA, c_int32(product.right.transposed))
        operation.set(_DESC_TRANSB, c_int32(product.left.transposed))
        epilogue = {"none": 0, "relu": _EPILOGUE_RELU, "gelu": _EPILOGUE_GELU}[product.activation]
        if product.bias:
            epilogue |= _EPILOGUE_BIAS
            operation.set(_DESC_BIAS_POINTER, c_void_p(bias))
            operation.set(_DESC_BIAS_BATCH_STRIDE, c_int64(fixed(product.bias_stride)))
        operation.set(_DESC_EPILOGUE, c_uint32(epilogue or _EPILOGUE_DEFAULT))
        matrices = (product.right, product.left, product.residual or product.result, product.result)
        dtypes = (product.dtype, product.dtype, product.result_dtype, product.result_dtype)
        self._layouts = [_layout(*pair, fixed(product.batch)) for pair in zip(matrices, dtypes, strict=True)]

    def algorithms(self, handle: c_void_p, wanted: int, workspace_bytes: int = _MAX_WORKSPACE) -> list[MatmulAlgorithm]:
        """Those that the heuristic offers, its favourite first."""
        preference = _Descriptor("MatmulPreference")
        preference.set(_PREF_MAX_WORKSPACE_BYTES, c_uint64(workspace_bytes))
        if self._product.dtype != "float32":
            # The other schemes round partial sums to 16 bits.
            preference.set(_PREF_REDUCTION_SCHEME_MASK, c_uint32(_REDUCTION_SCHEME_COMPUTE_TYPE))
        results, found = (HeuristicResult * wanted)(), c_int()
        problem = (handle, self._operation, *self._layouts)
        with suppress(UnsupportedError):
            _call("cublasLtMatmulAlgoGetHeuristic", *problem, preference, wanted, results, byref(found))
        usable = {bytes(item.algo).hex(): item.workspaceSize for item in results[: found.value] if item.state == 0}
        return [MatmulAlgorithm(algorithm=data, workspace_bytes=size) for data, size in usable.items()]

    def run(
        self,
        handle: c_void_p,
        algorithm: MatmulAlgorithm,
        *,
        left: int,
        right: int,
        residual: int,
        result: int,
        workspace: int,
        stream: int,
    ) -> None:
        a, b, c, d = self._layouts
        alpha, beta = c_float(self._product.alpha), c_float(self._product.beta)
        data = algorithm.native
        terms = (byref(alpha), right, a, left, b, byref(beta), residual, c, result, d)
        _call("cublasLtMatmul", handle, self._operation, *terms, data, workspace, algorithm.workspace_bytes, stream)
