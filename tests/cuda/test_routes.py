"""Whole models through the plan runtime and all three GPU backends, on a simulated card."""

import cupy
import pytest

from intarsia.backends.registry import get_backend
from intarsia.graph.session import evaluate
from intarsia.plan.assembly import Compiled, assemble, conversion_region
from intarsia.plan.executor import Executor, load_steps
from intarsia.rules import enumerate_candidates, members, parse_spec
from tests.cuda.models import small_cnn, small_transformer
from tests.cuda.simulated import card
from tests.cuda.support import TARGET, assert_matches, feeds_for, images_last
from tests.support.graphs import imported


def route_of(graph):
    """The libraries take what they can, the largest candidates first. Images are channels-last."""
    covered, chosen = 0, []
    for name in ("cudnn", "cublas", "cupy"):
        backend = get_backend(name)
        found = enumerate_candidates(graph, parse_spec({"name": name, "rule": backend.rule()}))
        for nodes in sorted((candidate.nodes for candidate in found), key=int.bit_count, reverse=True):
            if not nodes & covered:
                covered |= nodes
                region = graph.extract(members(nodes))
                layouts = backend.layouts(region, [{}, images_last(region)], TARGET)[-1]
                kernel = backend.compile(region, layouts, {}, TARGET)
                chosen.append((nodes.bit_length(), Compiled(name, kernel, region.inputs, region.outputs, layouts)))

    def convert(tensor, source, target):
        return "cupy", get_backend("cupy").compile(*conversion_region(graph, tensor, source, target), {}, TARGET)

    return assemble(graph, [partition for _, partition in sorted(chosen, key=lambda pair: pair[0])], convert)


@pytest.mark.usefixtures("cublas_log", "cudnn_log")
@pytest.mark.parametrize(
    ("model", "backends"), [(small_cnn, {"cudnn", "cublas", "cupy"}), (small_transformer, {"cublas", "cupy"})]
)
def test_a_model_runs_as_one_graph_on_host_and_device_arrays(engine, simulated, model, backends):
    graph = imported(model())
    route = route_of(graph)
    assert {step.backend for step in route.steps} == backends
    executor = Executor(route, load_steps(route, graph.constants, TARGET, engine), graph.constants, engine)

    ((name, first),) = feeds_for(graph).items()
    assert_matches(dict(zip(graph.outputs, executor.run([first]), strict=True)), evaluate(graph, {name: first}))

    second, on_device = first[..., ::-1].copy(), cupy.empty(first.shape, first.dtype)
    card.contents(on_device)[...] = second
    outputs = map(card.fetched, executor.run([on_device]))
    assert_matches(dict(zip(graph.outputs, outputs, strict=True)), evaluate(graph, {name: second}))
    assert simulated.captures == 1
