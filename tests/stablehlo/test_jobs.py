"""Modules go through a real service, and come back as plans and as modules that XLA runs."""

import json
import random

import jax
import numpy as np
import pytest
from typer.testing import CliRunner

from intarsia import Client, load_plan
from intarsia.errors import IntarsiaError
from intarsia.frontend.annotations import read_constraints
from intarsia.frontend.stablehlo import elementwise
from intarsia.jobs import JobOptions
from intarsia.layout.modes import LayoutMode
from intarsia_cli.main import app
from tests.stablehlo.modules import BLOCK_INPUTS, NAMES, SAMPLES, assert_close, run_in_xla, stored, transformer_block
from tests.support.jobs import tune_locally, tune_remotely

# Without a budget or a backend, these small models would spend most of their time in the C compiler.
QUICK = {"threads": 1, "budget": 0, "backends": ["onnxruntime"]}


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """By name: the module, and the inputs and outputs to expect."""
    block = tmp_path_factory.mktemp("modules") / "block.mlirbc"
    block.write_bytes(jax.export.export(jax.jit(transformer_block))(*BLOCK_INPUTS).mlir_module_serialized)
    cases = {name: (SAMPLES / f"{name}.mlir", *stored(name)) for name in NAMES}
    answer = np.asarray(jax.jit(transformer_block)(*BLOCK_INPUTS))
    cases["block"] = (block, {str(at): each for at, each in enumerate(BLOCK_INPUTS)}, {"0": answer})
    return cases


@pytest.fixture(scope="module")
def tuned(service, cases, tmp_path_factory):
    """By name: the job, its plan, and the inputs and outputs to expect."""
    folder = tmp_path_factory.mktemp("plans")
    options = {"mlp": {"threads": 1, "budget": 0, "layouts": {"1": "auto", "out:1": "{0,1}"}}}
    return {
        name: (tune_remotely(service, model, folder / name, **options.get(name, QUICK)), folder / name, *arrays)
        for name, (model, *arrays) in cases.items()
    }


def test_plans_give_the_stored_outputs_by_position(tuned):
    for _, plan, inputs, outputs in tuned.values():
        assert_close(load_plan(plan).run(inputs), outputs)
    assert load_plan(tuned["mlp"][1]).run(tuned["mlp"][2])["1"].flags.f_contiguous


def test_xla_runs_each_exported_module_on_eight_devices(tuned):
    modules = {
        name: plan.with_suffix(".mlirbc" if name == "block" else ".mlir") for name, (_, plan, *_) in tuned.items()
    }
    for name, module in modules.items():
        plan = tuned[name][1]
        command("export", plan, "--format", "stablehlo", "-o", module)
        chosen = {tensor: LayoutMode.of(order) for tensor, order in load_plan(plan).orders.items()}
        assert read_constraints(module).modes == chosen
    assert modules["block"].read_bytes().startswith(b"ML\xefR")
    before, after = (read_constraints(path) for path in (SAMPLES / "sharded_mlp.mlir", modules["sharded_mlp"]))
    assert before.pins.items() < after.pins.items() and before.modes.keys() == after.modes.keys()
    results = run_in_xla({modules[name]: inputs for name, (_, _, inputs, _) in tuned.items()})
    for name, (*_, outputs) in tuned.items():
        assert_close(results[modules[name]], outputs)


def test_xla_runs_the_shardings_that_were_chosen_on_a_mesh(cases, tmp_path, monkeypatch):
    draw = random.Random(0)
    monkeypatch.setattr(
        "intarsia.sharding.model.estimate_us", lambda *_: draw.uniform(0, 1e4)
    )  # so that it shards wildly
    modules = {name: tmp_path / f"{name}.mlir" for name in cases}
    for name, (model, inputs, outputs) in cases.items():
        mesh = None if name == "sharded_mlp" else "x=2,y=4"
        finish = tune_locally(model, tmp_path, mesh=mesh, layouts={"0": "auto"}, **QUICK)
        report = finish.result.sharding
        assert report.collectives and not any("wrong together" in note for note in finish.result.notes)
        assert_close(load_plan(finish.plan).run(inputs), outputs)
        command("export", finish.plan, "--format", "stablehlo", "-o", modules[name])
        written = read_constraints(modules[name])
        pins = {tensor: str(pin) for tensor, pin in written.pins.items() if tensor in report.placements}
        assert str(written.mesh) == report.mesh and {*inputs, "out:0"} < pins.keys()
        assert pins.items() <= report.placements.items()
        assert {tensor: str(mode) for tensor, mode in written.modes.items()} == finish.result.layouts
    results = run_in_xla({modules[name]: inputs for name, (_, inputs, _) in cases.items()})
    for name, (*_, outputs) in cases.items():
        assert_close(results[modules[name]], outputs)


def test_arguments_count_as_weights_under_a_memory_limit(cases, tmp_path):
    model, inputs, _ = cases["mlp"]
    limit = sum(array.nbytes for array in inputs.values()) * 9 // 10
    report = tune_locally(model, tmp_path, mesh="x=4", memory_limit=limit, **QUICK).result.sharding
    held = sum(array.nbytes // (1 if report.placements[name] == "R" else 4) for name, array in inputs.items())
    assert held < report.memory_bytes <= limit


def test_tuned_layouts_are_found_in_the_callers_notation(service, tuned):
    def texts(name, tensor, **filters):
        with Client(service.url) as client:
            return [each.text for each in client.layouts(graph_id=tuned[name][0].graph_id, tensor=tensor, **filters)]

    assert texts("mlp", "out:1", device="cpu") == ["{0,1}"]
    assert texts("mlp", "out:1", device="cuda") == []
    assert texts("sharded_mlp", "1") == ["{0,1}"]
    assert texts("sharded_mlp", "1", notation="sdy") == ['#sdy.sharding<@mesh, [{}, {"model"}]>']


def test_a_faulty_import_does_not_agree_with_itself(tmp_path, monkeypatch):
    monkeypatch.setitem(elementwise._SAME, "tanh", "Erf")
    with pytest.raises(IntarsiaError, match="no plan matches the reference"):
        tune_locally(SAMPLES / "mlp.mlir", tmp_path, **QUICK)


def test_a_job_names_an_unsupported_op(service, tmp_path):
    (tmp_path / "fft.mlir").write_text(jax.jit(lambda x: jax.numpy.fft.fft(x).real).lower(BLOCK_INPUTS[1]).as_text())
    with Client(service.url) as client:
        job = client.wait(client.submit(client.upload_graph(tmp_path / "fft.mlir").id, JobOptions(**QUICK)).id)
    assert job.state == "failed" and "stablehlo.fft" in job.error


def test_kernels_and_candidates_take_a_module(tmp_path):
    written = json.loads(command("kernels", SAMPLES / "attention.mlir", "--device", "cuda", "-o", tmp_path, "--json"))
    assert written["kernels"] and written["unsupported"] == []
    (tmp_path / "spec.yaml").write_text("name: mine\nrule: {rule: pattern, pattern: 'Relu(Add(MatMul(_, _), _))'}")
    found = json.loads(command("candidates", SAMPLES / "mlp.mlir", "--spec", tmp_path / "spec.yaml", "--json"))
    assert [each["nodes"] for each in found] == [["%0", "%3", "%4"]]
