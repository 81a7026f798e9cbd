"""What ONNX Runtime's CUDA provider may be given."""

from __future__ import annotations

from intarsia.backends import index_guards
from intarsia.graph.ir import Graph
from intarsia.runtime.cuda.onnxruntime import Port


def hides_bad_indices(graph: Graph) -> bool:
    """The provider does not report an index out of range, and only an input's can be checked beforehand."""
    return any(index_guards.guard(graph, node) is None for node in index_guards.run_time_indexers(graph))


def ports_of(region: Graph) -> list[list[Port]] | None:
    """Of the inputs and the outputs, if the region can work in the arena. Indices are checked on the host."""
    if index_guards.run_time_indexers(region) or not all(region.is_static(n) and not n.random for n in region.nodes):
        return None
    types = [region.types[name] for name in region.inputs + region.outputs]
    if (
        not all(each.element.kind in "biuf" and each.element.isbuiltin == 1 and each.nbytes for each in types)
        or region.symbols
    ):
        return None
    return [
        [(name, region.types[name].element.name, region.types[name].dims) for name in side]
        for side in (region.inputs, region.outputs)
    ]
