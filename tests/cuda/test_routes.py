"""Whole GPU plans, as the planner finds them and a plan file stores them, on a simulated card."""

from collections import Counter
from dataclasses import replace

import cupy
import numpy as np
import pytest

import intarsia
from benchmarks.suite import SUITE
from intarsia.backends.cuda.cudnn.backend import match_call
from intarsia.errors import BadInputError
from intarsia.frontend.precision import with_precision
from intarsia.measure.compare import worst_difference
from intarsia.runtime.cuda.cudnn.library import _planner
from intarsia.runtime.file import write_plan
from intarsia.search import solve
from intarsia.tuning.building import PlanBuilder
from intarsia.tuning.catalog import Catalog
from intarsia.tuning.plan_bench import PlanBench
from tests.cuda.models import small_cnn, small_transformer
from tests.cuda.planning import planned, price, with_every_refinement
from tests.cuda.simulated import card
from tests.cuda.support import TARGET
from tests.cuda.test_suite import weightless
from tests.support.graphs import model_of, weights

pytestmark = [
    pytest.mark.usefixtures("cublas_log", "cudnn_log"),
    pytest.mark.filterwarnings("error::intarsia.runtime.plan.FallbackWarning"),
]


@pytest.mark.parametrize(
    ("model", "precision", "steps"),
    [
        (small_cnn, "fp32", {"cudnn": 2, "cublas": 3, "cupy": 3}),
        (small_cnn, "fp16", {"cudnn": 2, "cublas": 3, "cupy": 3}),
        (small_transformer, "tf32", None),
        (small_transformer, "fp16", {"cudnn": 1, "cublas": 5, "cupy": 3}),
        (small_transformer, "bf16", {"cudnn": 1, "cublas": 5, "cupy": 3}),
    ],
)
def test_a_plan_runs_as_one_graph_on_host_and_device_arrays(simulated, tmp_path, model, precision, steps):
    workload, cover = planned(model(), precision, tmp_path)
    route = workload.open(PlanBuilder).build(cover).program
    backends = Counter(step.backend for step in route.steps)
    assert backends == steps if steps else backends.keys() == {"cublas", "cupy"}
    write_plan(workload.open(PlanBuilder).manifest(cover, route), tmp_path / "model.plan")
    plan = intarsia.load_plan(tmp_path / "model.plan")

    (first, first_expected), (second, second_expected) = workload.reference.cases[:2]
    on_device = {name: cupy.empty(value.shape, value.dtype) for name, value in second.items()}
    for name, array in on_device.items():
        card.contents(array)[...] = second[name]
    direct = plan.run(first)
    replayed = {name: card.fetched(array) for name, array in plan.run(on_device).items()}
    allowed = {"fp16": 5e-3, "bf16": 4e-2}.get(precision, 1e-5)
    for outputs, expected in ((direct, first_expected), (replayed, second_expected)):
        assert worst_difference(outputs, expected).error < allowed
    assert simulated.captures == 1
    if "tokens" in first and precision == "fp16":
        with pytest.raises(BadInputError, match="'tokens'"):
            plan.run({**first, "tokens": np.full((2, 8), 100)})


def test_q_k_and_v_as_one_wide_product_and_kernels_that_launch_early(simulated, cublas_log, tmp_path):
    workload, cover = planned(small_transformer(), "fp16", tmp_path)
    found = workload.open(PlanBench).check(with_every_refinement(workload, cover))
    assert found.passed and found.error < 5e-3
    shapes = {call.shape for call in cublas_log.products}
    assert (1, 3 * 16, 16) in shapes and (3, 16, 16) not in shapes
    assert simulated.early_launches >= 2 * 3  # the generated kernels, run directly and then captured


JOINED = """g (float[2,8,4,4] x) => (float[2,8,4,4] y) {
    stem = Conv<pads=[1,1,1,1]>(x, w0)
    first = Conv<pads=[1,1,1,1]>(stem, w1)
    second = Conv(stem, w2)
    third = Conv<pads=[1,1,1,1]>(stem, w3)
    fourth = Add(third, stem)
    joined = Concat<axis=1>(first, second, fourth)
    y = Conv<pads=[1,1,1,1]>(joined, w4)
}"""


@pytest.mark.parametrize(("first", "second", "copied"), [(8, 8, 1), (5, 3, 2), (8, 5, 3)])
def test_the_libraries_convolve_into_a_concat_where_it_is_aligned(simulated, tmp_path, first, second, copied):
    """A call with a residual never does."""
    shapes = [(8, 8, 3, 3), (first, 8, 3, 3), (second, 8, 1, 1), (8, 8, 3, 3), (8, first + second + 8, 3, 3)]
    model = model_of(JOINED, **{f"w{n}": weights(*shape, seed=n) for n, shape in enumerate(shapes)})
    workload, cover = planned(model, "fp32", tmp_path)
    nodes = [node for part in workload.open(PlanBuilder).regions(cover) for node in part.region.nodes]
    assert sum(len(node.reads) for node in nodes if node.op in ("Identity", "Concat")) == copied
    assert workload.open(PlanBench).check(cover).error < 1e-5


# The library calls or layers of each shortened architecture, and the steps round them, with Concats still copied.
SUITE_STEPS = {
    "resnet50": 29 + 4,
    "bert-base": 2 * 7 + 2,
    "minilm": 2 * 7 + 2,
    "distilgpt2": 2 * 7 + 4,
    "whisper-encoder": 2 * 7 + 6,
    "squeezenet": 26 + 12,
    "inception-v1": 57 + 27,
    "densenet121": 121 + 121,
}


@pytest.mark.parametrize("name", [model.name for model in SUITE])
def test_the_libraries_take_every_product_of_the_suite_and_cudnn_plans_each_convolution(name):
    graph, target = with_precision(weightless(name), "fp16"), replace(TARGET, precision="fp16")
    backends = ["cublas", "cudnn", "cupy"]
    catalog = Catalog(graph, target, dict.fromkeys([*backends, "onnxruntime"], ""), backends)
    entries = list(catalog)
    cover = solve(
        graph, [replace(catalog.choices[entry], cost=price(graph, entry)) for entry in entries], lambda *_: 1.0
    )
    chosen = [entries[number] for number in cover.chosen]
    assert max(price(graph, entry) for entry in chosen) < 2
    assert len(chosen) + len(cover.conversions) == SUITE_STEPS[name]

    picked = {entry.nodes for entry in chosen}
    rivals = [entry for entry in entries if entry.nodes in picked and entry.backend == "cudnn"]
    problems = {match_call(graph.extract(e.nodes), catalog.choices[e].layouts, target)[0].problem for e in rivals}
    assert problems and all(_planner(problem, 0).positions for problem in problems)
