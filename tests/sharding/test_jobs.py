"""Sharded jobs from end to end. Every job checks its own plan, and these check the saved file again."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from pydantic import ValidationError

import intarsia
from intarsia.errors import BadInputError
from intarsia.export.onnx import export_onnx
from intarsia.frontend.annotations import read_constraints
from intarsia.graph.session import evaluate
from intarsia.jobs import Link
from intarsia.layout import Annotations, DTensorLayout, Mesh
from intarsia.layout.annotations import metadata
from intarsia.layout.order import laid_out
from intarsia.measure.compare import worst_difference
from intarsia.runtime.file import read_plan
from intarsia.runtime.sharded import ranks
from intarsia.tuning.cost_store import MemoryStore
from tests.cli.commands import intarsia as command
from tests.sharding.models import transformer_block
from tests.support.graphs import HAZARDS, imported, model_of, random_feeds, saved, weights
from tests.support.jobs import tune_locally, tune_remotely

FAST = Link(latency_us=0, gigabytes_per_second=1000)
MLP = """g (float[4,32] x) => (float[4,32] y) { h = Gemm(x, up, b)  r = Relu(h)  y = Gemm(r, down, c) }"""


def mlp(seed=0):
    shapes = {"up": (32, 64), "b": (64,), "down": (64, 32), "c": (32,)}
    return model_of(MLP, **{name: weights(*shape, seed=seed + n) for n, (name, shape) in enumerate(shapes.items())})


def error_of(plan, model):
    graph = imported(model)
    feeds = random_feeds(graph, seed=5)
    return worst_difference(intarsia.load_plan(plan).run(feeds), evaluate(graph, feeds)).error


@pytest.fixture
def one_core(monkeypatch):
    monkeypatch.setattr(ranks, "usable_cores", lambda: 1)


@pytest.fixture
def at_random(monkeypatch):
    """With no budget, ops cost what they are estimated to. This makes the search choose wildly."""
    draw = random.Random(0)
    monkeypatch.setattr("intarsia.sharding.model.estimate_us", lambda *_: draw.uniform(0, 1e4))


def test_a_block_that_is_short_of_memory_runs_on_two_mpi_ranks(service, tmp_path):
    model = transformer_block()
    limit = sum(value.nbytes for value in imported(model).constants.values()) * 2 // 3
    options = {"mesh": "x=2", "memory_limit": limit, "backends": ["onnxruntime"], "threads": 1}
    job = tune_remotely(service, saved(model, tmp_path), tmp_path / "plan", **options)
    report = job.sharding
    assert (report.transport, job.predicted_source, report.links) == ("mpi", "measured", {})
    assert report.memory_bytes <= limit
    assert {item.cost_source for item in report.collectives} == {"measured"}
    assert job.predicted_us == pytest.approx(sum(item.cost_us for item in [*job.partitions, *report.collectives]))
    assert job.latency_us > 0 and job.baselines["onnxruntime"] > 0 and job.max_error < 1e-5
    assert job.candidates == job.measured + job.cached + job.unmeasured

    feeds = random_feeds(imported(model))
    np.savez(tmp_path / "in.npz", **feeds)
    assert (
        command("run", tmp_path / "plan", "--inputs", tmp_path / "in.npz", "-o", tmp_path / "out.npz").returncode == 0
    )
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["y"], evaluate(imported(model), feeds)["y"], atol=1e-4)


def test_the_report_says_what_was_modelled(service, tmp_path):
    options = ["--mesh=x=64", "--link=x=5,300", "--place=up=S[1]", "--place=h=R", "--budget=0", "--backend=onnxruntime"]
    done = command("tune", saved(mlp(), tmp_path), "-o", tmp_path / "plan", "--server", service.url, *options)
    for words in ("not timed", "Predicted from modelled costs", "along x (modelled)", "5 us and 300 GB/s, given"):
        assert words in done.stdout, done.stderr


def test_generated_kernels_take_turns_and_a_copy_of_the_model_measures_nothing(tmp_path, one_core):
    placements = {"up": "R, S[1]", "down": "R, S[0]", "x": "S[0], R", "y": "S[0], R"}
    options = {"mesh": "x=2,y=2", "placements": placements, "links": {"y": FAST}, "backends": ["c"]}
    options |= {"layouts": {"x": "{0,1}", "y": "{0,1}"}, "memory_limit": 9500}
    memory = MemoryStore()
    first = tune_locally(saved(mlp(), tmp_path / "a"), tmp_path, memory, **options)
    result, report = first.result, first.result.sharding
    assert (result.latency_us, result.predicted_source, report.transport) == (None, "modelled", "turns")
    assert {name: link.origin for name, link in report.links.items()} == {"x": "assumed", "y": "given"}
    assert report.placements.items() >= placements.items()
    assert {(item.tensor, item.mesh_axis, item.cost_source, *item.readers) for item in report.collectives} == {
        ("y", "y", "modelled", "")
    }
    assert {part.backend for part in result.partitions} == {"c"}
    assert {(item.mesh, item.placement) for item in first.layouts if item.tensor == "x"} == {("x=2,y=2", "S[0], R")}
    assert error_of(first.plan, mlp()) < 1e-5
    assert intarsia.load_plan(first.plan).run({"x": np.ones((4, 32), np.float32)})["y"].flags.f_contiguous

    again = tune_locally(saved(mlp(seed=9), tmp_path / "b"), tmp_path, memory, **options)
    assert (again.result.measured, again.result.raced) == (0, False)
    assert again.result.sharding.placements == report.placements
    assert error_of(again.plan, mlp(seed=9)) < 1e-5


@pytest.mark.parametrize(("count", "transport"), [(4, "turns"), (2, "mpi")])
def test_a_vocabulary_that_the_devices_do_not_divide_is_split(tmp_path, monkeypatch, count, transport):
    monkeypatch.setattr(ranks, "usable_cores", lambda: 2)
    text = """g (float[67,8] x) => (float[67,1021] logits, float[67,1021] y, float[67,1021] z) {
        logits = Gemm(x, w, b)  y = Softmax(logits)  z = Neg(y) }"""
    model = model_of(text, w=weights(8, 1021), b=weights(1021))
    placements = {"x": "S[0]", "w": "S[1]", "logits": "S[1]", "y": "S[0]", "z": "S[1]"}
    options = {"mesh": f"x={count}", "placements": placements, "links": {"x": FAST}, "threads": 1, "budget": 0}
    tuned = tune_locally(saved(model, tmp_path), tmp_path, backends=["onnxruntime"], **options)
    report = tuned.result.sharding
    assert (report.transport, report.placements.items() >= placements.items()) == (transport, True)
    assert {item.kind for item in report.collectives} >= {"all_gather", "all_to_all"}
    assert error_of(tuned.plan, model) < 1e-5
    export_onnx(read_plan(tuned.plan), tmp_path / "exported.onnx")
    exported = onnx.load(tmp_path / "exported.onnx")
    assert json.loads(metadata(exported, "intarsia.placements"))["w"] == "S[1]"
    assert "w" not in read_constraints(tmp_path / "exported.onnx", Mesh.of((count,))).pins


def test_ranks_survive_bad_inputs_and_serve_threads(tmp_path):
    text = "g (int64[4] ids) => (float[4,8] y) { e = Gather(table, ids)  y = Softmax(e) }"
    model = model_of(text, table=weights(10, 8))
    options = {"mesh": "x=2", "placements": {"ids": "S[0]", "y": "R"}, "budget": 0, "threads": 1}
    memory = MemoryStore()
    finish = tune_locally(saved(model, tmp_path), tmp_path, memory, backends=["onnxruntime"], **options)
    assert finish.result.sharding.transport == "mpi" and finish.result.budget_exhausted and not memory.verdicts
    plan = intarsia.load_plan(finish.plan)
    with pytest.raises(BadInputError, match="ids"):
        plan.run({"ids": np.array([0, 1, 2, 99])})  # one rank fails while the other waits for it
    feeds = [{"ids": np.arange(4) + start} for start in range(6)]
    with ThreadPoolExecutor(3) as pool:
        for feed, outputs in zip(feeds, pool.map(plan.run, feeds), strict=True):
            np.testing.assert_allclose(outputs["y"], evaluate(imported(model), feed)["y"], atol=1e-6)


def test_a_models_own_annotations_make_a_sharded_job_and_the_export_answers_in_them(tmp_path, one_core):
    model = mlp()
    layout = "sharding_specs:unsharded,model, mesh:mine|model=2|*CPU"
    model.graph.node[1].metadata_props.add(key="_layout", value=json.dumps([layout]))
    options = {"placements": {"up": "S[1]", "y": "R"}, "budget": 0, "backends": ["onnxruntime"]}
    finish = tune_locally(saved(model, tmp_path), tmp_path, **options)
    assert (finish.result.sharding.mesh, finish.result.sharding.placements["r"]) == ("model=2", "S[1]")
    export_onnx(read_plan(finish.plan), tmp_path / "out.onnx")
    written = Annotations(onnx.load(tmp_path / "out.onnx").graph)
    assert written.operand_layout("up") == DTensorLayout.parse(layout)
    assert written.operand_layout("y") == DTensorLayout.parse(layout.replace("model,", "unsharded,"))


def test_an_export_has_the_placements_and_orders_and_tunes_to_them_again(tmp_path, one_core, at_random):
    model, exported = transformer_block(batch=2), tmp_path / "out.onnx"
    layouts = {"x": "{0,2,1}", "y": "{1,0,2}"}
    options = {"budget": 0, "backends": ["onnxruntime"]}
    finish = tune_locally(saved(model, tmp_path), tmp_path, mesh="x=2,y=2", layouts=layouts, **options)
    chosen = finish.result.sharding.placements
    assert finish.result.layouts == layouts and error_of(finish.plan, model) < 1e-5
    feeds = random_feeds(imported(model))
    outputs = intarsia.load_plan(finish.plan).run({"x": laid_out(feeds["x"], (1, 2, 0))})
    assert outputs["y"].transpose(2, 0, 1).flags.c_contiguous

    export_onnx(read_plan(finish.plan), exported)
    onnx.checker.check_model(exported, full_check=True)
    assert json.loads(metadata(onnx.load(exported), "intarsia.placements")) == chosen
    (y,) = onnxruntime.InferenceSession(exported).run(None, feeds)
    np.testing.assert_allclose(y, outputs["y"], atol=1e-4)
    pins = {name: str(pin) for name, pin in read_constraints(exported, Mesh.of((2, 2))).pins.items()}
    assert {"x", "y", "wq", "wd"} < pins.keys() and pins.items() <= chosen.items()
    again = tune_locally(exported, tmp_path, mesh="x=2,y=2", **options).result
    assert again.layouts == layouts and pins.items() <= again.sharding.placements.items()


def test_a_pinned_weight_that_its_reader_cannot_use_is_gathered_in_each_run(tmp_path, one_core):
    model = model_of("g (float[4,8] x) => (float[4,8] y) { y = LayerNormalization(x, gain) }", gain=weights(8))
    options = {"mesh": "x=2", "placements": {"gain": "S[0]"}, "budget": 0, "backends": ["onnxruntime"]}
    finish = tune_locally(saved(model, tmp_path), tmp_path, **options)
    assert [(item.kind, item.tensor) for item in finish.result.sharding.collectives] == [("all_gather", "gain")]
    assert error_of(finish.plan, model) < 1e-5


@pytest.mark.parametrize(
    "name",
    [
        "awkward_tensor_names",
        "fp16_accumulation",
        "if_captures_outer_values",
        "initializer_input_overridden",
        "intermediate_is_output",
        "nonzero_data_dependent",
        "output_is_input_or_initializer",
        "shared_weights_two_norms",
        "uneven_pads_grouped_conv",
    ],
)
def test_a_hazard_model_is_right_however_it_is_placed(tmp_path, one_core, at_random, name):
    model, stored = HAZARDS / f"{name}.onnx", np.load(HAZARDS / f"{name}.npz")
    dims = next(case for case in json.loads((HAZARDS / "cases.json").read_text()) if case["name"] == name).get(
        "dims", {}
    )
    finish = tune_locally(model, tmp_path, mesh="x=2,y=2", dims=dims, budget=0, backends=["onnxruntime"])
    inputs, outputs = ({k.removeprefix(p): stored[k] for k in stored if k.startswith(p)} for p in ("in:", "out:"))
    assert not any("wrong together" in note for note in finish.result.notes)
    assert worst_difference(intarsia.load_plan(finish.plan).run(inputs), outputs).error <= finish.result.tolerance


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memory_limit": 100}, "add one, as in --mesh"),
        ({"mesh": "x=2", "memory_limit": 100}, r"the least that would fit is \d+ bytes"),
        ({"mesh": "x=2", "links": {"z": FAST}}, "--link names the axis 'z'"),
        ({"mesh": "x=2", "layouts": {"h": "auto"}}, "--layout names an unknown input or output 'h'"),
        ({"mesh": "x=2", "layouts": {"x": "{0}"}}, "'x': the layout .0. lists 1 axes"),
        ({"mesh": "x=0"}, "at least 1 device"),
        ({"mesh": "x=2", "dims": {"n": [1, 2]}}, "one size"),
    ],
)
def test_bad_options_are_refused_before_anything_is_measured(tmp_path, options, message):
    memory = MemoryStore()
    with pytest.raises((BadInputError, ValidationError), match=message):
        tune_locally(saved(mlp(), tmp_path), tmp_path, memory, **options)
    assert not memory.rows


def test_a_random_op_is_refused(tmp_path):
    model = model_of("g (float[4] x) => (float[4] y) { noise = RandomNormalLike(x)  y = Add(x, noise) }")
    onnx.save(model, tmp_path / "model.onnx")
    with pytest.raises(BadInputError, match="is random"):
        tune_locally(tmp_path / "model.onnx", tmp_path, mesh="x=2")
