"""The algorithms for which NVIDIA's release notes list wrong results. A sample need not show these faults."""

from __future__ import annotations

from intarsia.graph.types import dtype_named
from intarsia.runtime.cuda.cublas.library import MatmulAlgorithm, release
from intarsia.runtime.cuda.cublas.product import MatmulProblem

_CONFIG_ID, _CONFIG_SPLITK_NUM = 0, 2
_AFFECTED_ALGORITHM = 66
_TENSOR_MEMORY_GENERATIONS = (10, 11)


def known_fault(algorithm: MatmulAlgorithm, product: MatmulProblem, architecture: str) -> str | None:
    """What the installed library may get wrong, if anything. The numbers are those of NVIDIA's notes."""
    if algorithm.setting(_CONFIG_ID) != _AFFECTED_ALGORITHM:
        return None
    version = release()
    if version < (13, 8, 0) and product.depth % max(algorithm.setting(_CONFIG_SPLITK_NUM), 1):
        return "may leave out the end of a sum that it splits unevenly"  # 6580689
    if version < (13, 1, 1) or (13, 2, 0) <= version < (13, 2, 2):
        if int(architecture.removeprefix("sm_")) // 10 in _TENSOR_MEMORY_GENERATIONS:
            return "may give wrong results while another kernel runs"  # 5807900
        matrices = filter(None, (product.left, product.right, product.residual, product.result))
        if max(matrix.row_stride for matrix in matrices) * dtype_named(product.result_dtype).itemsize >= 2**31:
            return "cannot address rows that lie so far apart"  # CUB-9572
    return None
