"""Convolution graphs, planned by the real cuDNN with no driver and interpreted in NumPy."""

from contextlib import suppress
from dataclasses import replace

import pytest

from intarsia.backends.cuda.cudnn import CudnnBackend
from intarsia.backends.cuda.cudnn.backend import match_call
from intarsia.backends.cuda.cudnn.padded_image import padding_region
from intarsia.backends.cuda.cupy import CupyBackend
from intarsia.errors import UnavailableError, UnsupportedError
from intarsia.graph.session import evaluate
from intarsia.kernels.cuda.nvrtc import run_nvrtc
from intarsia.rules import enumerate_candidates, parse_spec
from intarsia.runtime.cuda.cudnn.graphs import graph_of
from intarsia.runtime.cuda.cudnn.library import frontend
from intarsia.runtime.cuda.engine import CudaEngine
from tests.cuda import cases
from tests.cuda.cases import case
from tests.cuda.library_cases import FOLDED, PADDED
from tests.cuda.support import TARGET, assert_matches, check_backend, feeds_for, images_last, retyped, run_on_engine
from tests.support.graphs import weights

CONVOLUTIONS = {**cases.CONVOLUTIONS, **FOLDED}
BACKEND = CudnnBackend()
TF32 = replace(TARGET, precision="tf32")


def candidate_sets(graph):
    spec = parse_spec({"name": "cudnn", "rule": BACKEND.rule()})
    return [candidate.nodes for candidate in enumerate_candidates(graph, spec)]


def plans(region, target=TARGET):
    return [schedule["plan"] for schedule in BACKEND.schedules(region, images_last(region), target).schedules]


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_each_graph_is_planned_and_matches_the_reference(engine, cudnn_log, name, dtype):
    region = retyped(CONVOLUTIONS[name](), dtype)
    for layouts in ({}, images_last(region, region.inputs + region.outputs)):
        check_backend(engine, BACKEND, region, layouts, schedules=1)


@pytest.mark.parametrize("name", ["x", "y"])
def test_the_layout_may_change_across_a_convolution(engine, cudnn_log, name):
    region = CONVOLUTIONS["bias, relu"]()
    check_backend(engine, BACKEND, region, images_last(region, [name]), schedules=1)


@pytest.mark.parametrize(("name", "counts"), list(zip(PADDED, [{4, 8}, {4, 8}, {8}], strict=True)))
def test_a_first_layer_is_padded_by_the_kernel_that_casts_its_image(engine, cudnn_log, name, counts):
    region = PADDED[name]()
    layouts, feeds = images_last(region, ["y"]), feeds_for(region)
    assert 2 ** len(region.nodes) - 1 in candidate_sets(region)
    for schedule in {each["channels"]: each for each in BACKEND.schedules(region, layouts, TARGET).schedules}.values():
        for outputs in run_on_engine(engine, BACKEND, region, layouts, schedule, feeds):
            assert_matches(outputs, evaluate(region, feeds))
    images = [call.graph["tensors"]["1"] for call in cudnn_log]
    assert {(image["dim"][1], image["stride"][1]) for image in images} == {(count, 1) for count in counts}


@pytest.mark.parametrize("channels", [4, 8])
def test_a_padded_pixel_is_one_store(channels):
    padding = padding_region(PADDED["three channels"](), {}, channels)
    source = CupyBackend().source(*padding, {"vector": channels, "tiled": False}, TARGET)
    for architecture in ("sm_80", "sm_90"):
        ptx = run_nvrtc(source, architecture, "PTX")[0].decode()
        assert (ptx.count("ld.global"), ptx.count("st.global")) == (3, 1)


def test_cudnn_promises_to_keep_nan_only_in_the_engine_that_the_simulation_says(cudnn_log):
    region, cudnn = retyped(CONVOLUTIONS["bias, relu"](), "float16"), frontend()
    graph = graph_of(cudnn, match_call(region, images_last(region), TARGET)[0].problem, 0)
    graph.validate()
    graph.build_operation_graph()
    graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
    graph.select_numeric_notes([cudnn.numerical_note.STRICT_NAN_PROP])
    graph.check_support()
    strict = set()
    for position in range(graph.get_execution_plan_count()):
        with suppress(cudnn.cudnnGraphNotSupportedError, RuntimeError):
            graph.build_plan_at_index(position)
            strict.add(graph.get_plan_name_at_index(position).partition("_")[0])
    assert strict == {"eng0"}


def test_each_schedule_runs_the_plan_that_it_names(engine, cudnn_log):
    region = CONVOLUTIONS["residual"]()
    check_backend(engine, BACKEND, region, images_last(region))
    assert list(dict.fromkeys(call.plan for call in cudnn_log)) == plans(region)
    assert len(plans(region)) > 1


def test_constant_filters_follow_the_image(engine, cudnn_log):
    region = CONVOLUTIONS["plain"]()
    check_backend(engine, BACKEND, region, images_last(region), schedules=1)
    assert {tensor["stride"][1] for tensor in cudnn_log[0].graph["tensors"].values()} == {1}


def test_tensor_core_plans_are_barred_from_true_float32(cudnn_log):
    region = CONVOLUTIONS["bias, relu"]()
    favourite = plans(region, TF32)[0]
    assert favourite not in plans(region)
    with pytest.raises(UnsupportedError, match=f"cannot build the plan {favourite}"):
        BACKEND.compile(region, images_last(region), {"plan": favourite}, TARGET)


def test_engines_share_no_handle(cudnn_log):
    region, engines = CONVOLUTIONS["plain"](), [CudaEngine(), CudaEngine()]
    for engine in engines:
        run_on_engine(engine, BACKEND, region, {}, {}, feeds_for(region))
    assert len({call.handle for call in cudnn_log}) == 2


def test_a_new_engine_takes_over_the_handle_of_one_that_is_gone(cudnn_log):
    for _ in range(2):
        check_backend(CudaEngine(), BACKEND, CONVOLUTIONS["plain"](), {}, schedules=1)
    assert len({call.handle for call in cudnn_log}) == 1


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_the_rule_finds_each_region(name):
    region = CONVOLUTIONS[name]()
    assert 2 ** len(region.nodes) - 1 in candidate_sets(region)


def test_either_of_two_convolutions_may_take_their_sum():
    body = "a = Conv(x, w); b = Conv(z, w); s = Add(a, b); y = Relu(s)"
    graph = case("float[1,4,5,5] x, float[1,4,5,5] z", body, w=weights(4, 4, 1, 1))()
    assert sorted(candidate_sets(graph)) == [0b0001, 0b0010, 0b0101, 0b0110, 0b1101, 0b1110]


def test_a_residual_must_lie_as_the_result_does():
    region = CONVOLUTIONS["residual"]()
    offered = [{}, images_last(region, ["z"]), images_last(region, ["x", "y"]), images_last(region)]
    assert BACKEND.layouts(region, offered, TARGET) == [offered[0], offered[3]]
    with pytest.raises(UnsupportedError, match="no other order"):
        BACKEND.layouts(region, [{"x": (3, 2, 1, 0)}], TARGET)


_IMAGE, _W = "float[1,4,5,5] x", weights(4, 4, 1, 1)
REFUSALS = {
    "not for float64": lambda: retyped(CONVOLUTIONS["plain"](), "float64"),
    "not this Sigmoid": case(_IMAGE, "c = Conv(x, w); y = Sigmoid(c)", w=_W),
    "not this Add": case(_IMAGE, "c = Conv(x, w); r = Relu(c); y = Add(r, x)", w=_W),
    "not this Mul": case(_IMAGE, "c = Conv(x, w); a = Add(c, x); y = Mul(a, g)", w=_W, g=weights(4, 1, 1)),
    "not this BatchNormalization": case(
        f"{_IMAGE}, float[4,4,1,1] w", "c = Conv(x, w); y = BatchNormalization(c, s, s, s, s)", s=weights(4)
    ),
    "one whole tensor at most": case(_IMAGE, "c = Conv(x, w); y = Add(c, b)", w=_W, b=weights(5)),
    "operand with Relu": case(_IMAGE, "r = Relu(x); y = Conv(r, w)", w=_W),
    "3 axes at most": case("float[1,1,2,2,2,2] x", "y = Conv(x, w)", w=weights(1, 1, 1, 1, 1, 1)),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_what_the_call_cannot_do_is_refused_without_a_device(reason):
    with pytest.raises(UnsupportedError, match=reason):
        BACKEND.layouts(REFUSALS[reason](), [{}], TARGET)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"library": "cuDNN 8"}, "made for cuDNN 8"),
        ({"architecture": "sm_80"}, "made for sm_80"),
        ({"plan": "eng999"}, "does not offer the plan eng999"),
    ],
)
def test_a_kernel_that_does_not_suit_this_machine_is_unavailable(engine, cudnn_log, change, reason):
    kernel = BACKEND.compile(CONVOLUTIONS["plain"](), {}, {}, TARGET)
    assert kernel.settings["library"] in BACKEND.version(TARGET.device)
    with pytest.raises(UnavailableError, match=reason):
        BACKEND.load(replace(kernel, settings={**kernel.settings, **change}), [], TARGET, engine)
