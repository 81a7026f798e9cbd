"""The recorded answers of TVM, TensorFlow and XLA, asked for as a user of the command would."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from intarsia import BadInputError
from intarsia.layout import parse_layout
from intarsia_cli.main import app

RECORDED = json.loads(Path(__file__).with_name("layout-notations.json").read_text())


def ask(notation, text, case, *more):
    arguments = ["layout", notation, text, *more, "--json"]
    if "tensor_shape" in case:
        arguments += ["--shape", ",".join(map(str, case["tensor_shape"]))]
    if mesh := mesh_of(case):
        arguments += ["--mesh", mesh]
    return json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)


def mesh_of(case):
    axes = ",".join(f"{name}={size}" for name, size in zip("xyz", case.get("mesh_shape", ()), strict=False))
    return case.get("mesh", f"{axes}@{','.join(map(str, case['device_ids']))}" if "device_ids" in case else axes)


@pytest.mark.parametrize("case", RECORDED["cases"], ids=lambda case: case["id"])
def test_case(case):
    if case.get("error") or "quirk" in case:
        with pytest.raises(BadInputError):
            ask(case["notation"], case["text"], case)
        return
    answer = ask(case["notation"], case["text"], case)
    assert (answer["canonical"], answer["parsed"]) == (case["canonical"], case["parsed"])
    assert ask(case["notation"], answer["canonical"], case) == answer
    if "hlo_sharding" in case:
        assert ask("sdy", case["text"], case, "--to", "hlo-sharding")["canonical"] == case["hlo_sharding"]
        assert ask("hlo-sharding", case["hlo_sharding"], case, "--to", "sdy") == answer


@pytest.mark.parametrize("case", RECORDED["slice_cases"], ids=lambda case: case["id"])
def test_slices(case):
    if case.get("error"):
        with pytest.raises(BadInputError, match="evenly"):
            ask("relax-placement", case["placement"], case)
        return
    assert ask("relax-placement", case["placement"], case)["slices"] == case["slices"]
    answers = {}
    for notation in ("sdy", "hlo-sharding", "onnx", "dtensor-layout"):
        if notation == "dtensor-layout" and case["dtensor_specs"] is None:
            with pytest.raises(BadInputError, match="several mesh axes on one tensor axis"):
                ask("relax-placement", case["placement"], case, "--to", notation)
            continue
        answers[notation] = ask("relax-placement", case["placement"], case, "--to", notation)
        back = ask(notation, answers[notation]["canonical"], case, "--to", "relax-placement")
        assert answers[notation]["slices"] == back["slices"] == case["slices"]
    assert answers["sdy"]["canonical"] == f"#sdy.sharding<@mesh, {case['sdy_dims']}>"
    if case["dtensor_specs"] is not None:
        assert answers["dtensor-layout"]["parsed"]["specs"] == case["dtensor_specs"]
    if "hlo_sharding" in case:
        ours = parse_layout("hlo-sharding", answers["hlo-sharding"]["canonical"])
        assert ours == parse_layout("hlo-sharding", case["hlo_sharding"])
