"""Each hazard model goes through the real service and worker, and its plan and export give the stored outputs."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest

import intarsia
from intarsia.export.onnx import export_onnx
from intarsia.frontend.importer import import_model
from intarsia.frontend.source import read_source
from intarsia.graph.session import evaluate
from intarsia.measure.compare import worst_difference
from intarsia.runtime.file import read_plan
from tests.support.graphs import HAZARDS
from tests.support.jobs import tune_remotely

CASES = json.loads((HAZARDS / "cases.json").read_text())
NEED_THE_FALLBACK = {
    "if_captures_outer_values",
    "nonzero_data_dependent",
    "random_twins",
}


@pytest.mark.parametrize("backends", [["c"], []], ids=["c", "default"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_hazard(service, tmp_path, case, backends):
    model, dims = HAZARDS / f"{case['name']}.onnx", case.get("dims", {})
    job = tune_remotely(service, model, tmp_path / "plan", dims=dims, backends=backends)
    assert job.outcomes.get("crashed", 0) == 0
    if backends:
        assert job.outcomes.get("wrong", 0) == 0
        assert {part.backend for part in job.partitions} == {
            "c",
            *["onnxruntime"] * (case["name"] in NEED_THE_FALLBACK),
        }
    stored = np.load(model.with_suffix(".npz"))
    inputs, outputs = (
        {k.removeprefix(side): stored[k] for k in stored if k.startswith(side)} for side in ("in:", "out:")
    )
    plan = intarsia.load_plan(tmp_path / "plan")
    export_onnx(read_plan(tmp_path / "plan"), tmp_path / "export.onnx")
    onnx.checker.check_model(tmp_path / "export.onnx")
    exported = onnxruntime.InferenceSession(tmp_path / "export.onnx")
    names = [output.name for output in exported.get_outputs()]
    runs = [plan.run(inputs), plan.run(inputs), dict(zip(names, exported.run(None, inputs), strict=True))]

    other = {
        name: np.array(-np.flip(x) if x.dtype.kind == "f" and x.ndim else np.flip(x)) for name, x in inputs.items()
    }
    expected = evaluate(import_model(model, dims), {**read_source(model).defaults, **other})
    assert worst_difference(plan.run(other), expected).error <= job.tolerance

    # Checked last: a later run must not have overwritten an earlier one's results.
    for results in runs:
        assert results.keys() == outputs.keys()
        for name, value in outputs.items():
            np.testing.assert_allclose(results[name], value, case["rtol"], case["atol"], err_msg=name, strict=True)
