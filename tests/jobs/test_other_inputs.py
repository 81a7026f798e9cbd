"""A plan that was tuned on one input is right on another, which its check could not foresee."""

import json
from pathlib import Path

import numpy as np
import pytest

import intarsia
from intarsia.tuning.cost_store import MemoryStore
from tests.support.jobs import tune_locally

CASES = sorted(path.parent for path in (Path(__file__).parents[1] / "data" / "other-inputs").glob("*/case.json"))


def runs():
    """Each case by default, with generated C, and with the backend that it names."""
    for folder in CASES:
        case = json.loads((folder / "case.json").read_text())
        assert case["options"][:1] in ([], ["--backend"])
        for backends in dict.fromkeys([(), ("c",), tuple(case["options"][1:])]):
            yield pytest.param(folder, case, list(backends), id=f"{folder.name}-{''.join(backends) or 'default'}")


@pytest.fixture(scope="module")
def costs():
    """Shared, so that a case's kernels are measured once. Each job still searches, checks and races."""
    return MemoryStore()


@pytest.mark.parametrize(("folder", "case", "backends"), list(runs()))
def test_other_input(tmp_path, costs, folder, case, backends):
    (model,) = folder.glob("model.*")
    finish = tune_locally(model, tmp_path, costs, inputs=next(folder.glob("tune.npz"), None), backends=backends)
    stored = np.load(folder / "check.npz")
    inputs, outputs = (
        {key.removeprefix(side): stored[key] for key in stored if key.startswith(side)} for side in ("in:", "out:")
    )
    results = intarsia.load_plan(finish.plan).run(inputs)
    assert results.keys() == outputs.keys()
    for name, value in outputs.items():
        if value.dtype.kind == "f":
            np.testing.assert_allclose(results[name], value, case["rtol"], case["atol"], err_msg=name, strict=True)
        else:
            np.testing.assert_array_equal(results[name], value, err_msg=name, strict=True)
