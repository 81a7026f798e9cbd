"""Replaces the three cuBLASLt functions that need a driver. The descriptors are the real library's own.

The replacements are C callbacks, so they see the very values that the library would. They know nothing of how
Intarsia describes a product: they follow `cublasLt.h`, in column-major terms, with its enumerators read by name.
"""

import ctypes
import re
from ctypes import byref, c_float, c_int, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from cuda.pathfinder import find_nvidia_header_directory

from intarsia.graph.ir import BFLOAT16
from intarsia.runtime.cuda.cublas.library import SIGNATURES, library
from tests.cuda.simulated import card

WORKSPACES = (0, 4096)  # of the algorithms that are offered


@cache
def header():
    folders = (Path(find_nvidia_header_directory(name)) for name in ("cublas", "cublas", "cudart"))
    names = ("cublasLt.h", "cublas_api.h", "library_types.h")
    text = "\n".join((folder / name).read_text() for folder, name in zip(folders, names, strict=True))
    return re.sub(r"/\*.*?\*/|//[^\n]*", "", text, flags=re.S)


@cache
def enum(name):
    definition = re.search(rf"\b{name}\s*=\s*\(?([\w |]+)", header())[1]
    return sum(int(part, 0) if part[0].isdigit() else enum(part) for part in definition.replace("|", " ").split())


def _attribute(kind, descriptor, name, c_type):
    value, written = c_type(), c_size_t()
    getter = getattr(library(), f"cublasLt{kind}GetAttribute")
    assert not getter(c_void_p(descriptor), enum(name), byref(value), c_size_t(ctypes.sizeof(value)), byref(written))
    return value.value


def _layout(descriptor):
    fields = {"TYPE": c_uint32, "ORDER": c_int32, "ROWS": c_uint64, "COLS": c_uint64, "LD": c_int64}
    fields |= {"BATCH_COUNT": c_int32, "STRIDED_BATCH_OFFSET": c_int64}
    code, order, rows, columns, leading, batch, offset = (
        _attribute("MatrixLayout", descriptor, f"CUBLASLT_MATRIX_LAYOUT_{name}", kind) for name, kind in fields.items()
    )
    assert order == 0 and leading >= rows
    dtype = {enum("CUDA_R_32F"): np.float32, enum("CUDA_R_16F"): np.float16, enum("CUDA_R_16BF"): BFLOAT16}[code]
    return dtype, (batch, rows, columns), (offset, 1, leading)


def _gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def _product(operation, alpha, a, b, beta, c, d):
    """Reads the descriptors now, as the library does, and gives the work to queue."""

    def setting(name, c_type):
        return _attribute("MatmulDesc", operation, f"CUBLASLT_MATMUL_DESC_{name}", c_type)

    assert setting("SCALE_TYPE", c_int32) == enum("CUDA_R_32F")
    transposed = [setting(name, c_int32) == enum("CUBLAS_OP_T") for name in ("TRANSA", "TRANSB")]
    epilogues = ("DEFAULT", "RELU", "BIAS", "RELU_BIAS", "GELU", "GELU_BIAS")
    epilogue = {enum(f"CUBLASLT_EPILOGUE_{name}"): name for name in epilogues}[setting("EPILOGUE", c_uint32)]
    bias = setting("BIAS_POINTER", c_void_p)
    bias_stride = setting("BIAS_BATCH_STRIDE", c_int64)
    operands = [(pointer, *_layout(layout)) for pointer, layout in (a, b, c, d)]
    assert operands[2][1:3] == operands[3][1:3] and len({shape[0] for _, _, shape, _ in operands}) == 1

    @np.errstate(invalid="ignore")
    def work():
        a, b, c, d = (card.strided(*operand) for operand in operands)
        a, b = (
            m.astype(np.float64).mT if flag else m.astype(np.float64)
            for m, flag in zip((a, b), transposed, strict=True)
        )
        value = alpha * a @ b + (beta * c.astype(np.float64) if beta else 0)
        assert value.shape == d.shape
        if "BIAS" in epilogue:
            value += card.strided(bias, d.dtype, (*d.shape[:2], 1), (bias_stride, 1, 0)).astype(np.float64)
        # The header promises only max(x, 0), and the GPU's max instruction prefers a number to a NaN.
        d[...] = np.fmax(value, 0) if "RELU" in epilogue else _gelu(value) if "GELU" in epilogue else value

    return work, SimpleNamespace(compute=setting("COMPUTE_TYPE", c_int32), epilogue=epilogue, shape=operands[3][2])


def _configure(algorithm, name, value):
    if name == "ID":  # which only the heuristic may set
        algorithm[0] = value
    else:
        setter = library().cublasLtMatmulAlgoConfigSetAttribute
        assert not setter(algorithm, enum(f"CUBLASLT_ALGO_CONFIG_{name}"), byref(c_int32(value)), c_size_t(4))


def install(patch):
    """Gives the log of products and of the allowed reduction schemes. Its `settings` go into the first algorithm."""
    log = SimpleNamespace(products=[], schemes=[], settings={})

    def create(handle):
        handle[0] = 1

    def heuristic(handle, operation, a, b, c, d, preference, wanted, results, found):
        name = "CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK"
        log.schemes.append(_attribute("MatmulPreference", preference, name, c_uint32))
        limit = _attribute("MatmulPreference", preference, "CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES", c_uint64)
        assert handle and limit >= max(WORKSPACES) and wanted > len(WORKSPACES)
        for number, workspace in enumerate(WORKSPACES):
            results[number].algo[7] = number
            results[number].workspaceSize = workspace
        for name, value in log.settings.items():
            _configure(results[0].algo, name, value)
        results[len(WORKSPACES)].algo[7] = 99
        results[len(WORKSPACES)].state = enum("CUBLAS_STATUS_NOT_SUPPORTED")
        found[0] = len(WORKSPACES) + 1

    def matmul(handle, operation, alpha, a, la, b, lb, beta, c, lc, d, ld, algorithm, workspace, nbytes, stream):
        assert handle and nbytes == WORKSPACES[(c_uint64 * 8).from_address(algorithm)[7]]
        assert not any(pointer % 256 for pointer in (a, b, workspace)) and c % 16 == d % 16 == 0
        if nbytes:
            card.state.streams[stream].enqueue(lambda: card.scribble(workspace, nbytes))
        alpha, beta = (c_float.from_address(pointer).value for pointer in (alpha, beta))
        work, facts = _product(operation, alpha, (a, la), (b, lb), beta, (c, lc), (d, ld))
        log.products.append(facts)
        card.state.streams[stream].enqueue(work)

    functions = {"cublasLtCreate": create, "cublasLtMatmulAlgoGetHeuristic": heuristic, "cublasLtMatmul": matmul}
    for name, function in functions.items():
        patch.setattr(library(), name, _as_c_function(name, function))
    return log


def _as_c_function(name, function):
    """An exception cannot cross the C boundary, so it is carried round it."""
    errors = []

    def callback(*arguments):
        try:
            function(*arguments)
        except Exception as error:
            errors.append(error)
        return 0

    native = ctypes.CFUNCTYPE(c_int, *SIGNATURES[name])(callback)

    def call(*arguments):
        status = native(*arguments)
        if errors:
            raise errors.pop()
        return status

    return call
