"""Generated kernels alone cover each architecture of the benchmark suite, and NVRTC compiles them."""

from functools import cache

import numpy as np
import pytest
from onnx import numpy_helper

from benchmarks.skeleton import skeleton, take_weight_shapes
from benchmarks.suite import SUITE
from intarsia.frontend.importer import specialize
from intarsia.frontend.precision import STORAGE_TYPES, with_precision
from intarsia.frontend.source import source_of
from intarsia.graph.protos import report_names
from intarsia.tuning.sources import kernel_sources
from tests.cuda.emulated import compile_with_nvrtc

# Float16, the benchmark's precision, is compiled in full. The others skip the two networks of many sizes and few
# kinds of kernel, which would take as long again. TF32 changes only library calls.
CASES = [(model.name, "fp16", ("sm_80", "sm_90")) for model in SUITE] + [
    (model.name, precision, (architecture,))
    for model in SUITE
    for precision, architecture in (("fp32", "sm_80"), ("bf16", "sm_90"))
    if model.name not in ("inception-v1", "densenet121")
]


@cache
def weightless(name):
    model = skeleton(name)
    shapes = take_weight_shapes(model)
    for node, node_name in zip(model.graph.node, report_names(model.graph.node), strict=True):
        node.name = node_name
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    constants |= {weight: np.broadcast_to(np.float32(0.5), shape) for weight, shape in shapes.items()}
    return specialize(source_of(model, constants).graph)


@pytest.mark.parametrize(("name", "precision", "architectures"), CASES)
def test_every_kernel_compiles_at_its_default_schedule(name, precision, architectures):
    graph = with_precision(weightless(name), precision)
    products = [node for node in graph.nodes if node.op in ("Conv", "Gemm", "MatMul")]
    assert {graph.types[node.outputs[0]].dtype for node in products} == {STORAGE_TYPES[precision]}
    sources, unsupported, _ = kernel_sources(graph, "cuda")
    assert not unsupported
    assert sorted(node for nodes in sources.values() for node in nodes) == sorted(graph.index_of)
    compile_with_nvrtc(list(sources), architectures)
