"""Layout attributes are read from a module as constraints, and decisions are written back in the same notation."""

import re

import numpy as np
import pytest

from intarsia import BadInputError
from intarsia.frontend.annotations import gather_constraints
from intarsia.frontend.stablehlo.export import export_module
from intarsia.frontend.stablehlo.importer import import_module
from intarsia.frontend.stablehlo.xla import XlaExecutable
from intarsia.layout.mesh import Mesh
from intarsia.layout.placement import parse_placement
from tests.layout.models import MESH, layout
from tests.stablehlo.modules import SAMPLES, assert_close, normal, run_in_xla, stored

GRID = Mesh.of((2, 4))
T = "tensor<8x8xf32>"
ROWS = "{devices=[2,1,4]<=[8] last_tile_dim_replicate}"
COLUMNS = "{devices=[1,4,2]<=[2,4]T(1,0) last_tile_dim_replicate}"

HLO = f"""func.func @main(%arg0: {T} {{mhlo.sharding = "{ROWS}"}}, %arg1: {T}) -> {T} {{
  %0 = stablehlo.dot %arg0, %arg1 : ({T}, {T}) -> {T}
  %1 = stablehlo.custom_call @Sharding(%0) {{mhlo.sharding = "{COLUMNS}"}} : ({T}) -> {T}
  %2 = stablehlo.negate %1 : {T}
  return %2 : {T}
}}"""
DTENSOR = f"""func.func @main(%arg0: {T} {{tf._layout = "{layout("x,any,")}"}})
    -> ({T} {{tf._default_layout = "{layout("y,x,")}"}}) {{
  %0 = "tf_device.cluster"() ({{
    %3 = stablehlo.negate %arg0 {{_layout = ["{layout("x,y,")}"]}} : {T}
    %4 = stablehlo.abs %3 {{_layout = ["{layout("x,y,")}"]}} : {T}
    %5 = "tf.DTensorLayout"(%4) {{layout = #dtensor.layout<"{layout("y,unsharded,")}">}} : ({T}) -> {T}
    "tf_device.return"(%5) : ({T}) -> ()
  }}) {{_mesh = "{MESH}"}} : () -> {T}
  %1 = stablehlo.tanh %0 {{_layout = [""], _mesh = "{MESH}"}} : {T}
  %2 = stablehlo.sine %1 : {T}
  return %2 : {T}
}}"""


def read(content, mesh=None):
    found = gather_constraints(import_module(content.encode() if isinstance(content, str) else content), mesh)
    return found, {name: str(each) for name, each in found.pins.items()}, {n: str(m) for n, m in found.modes.items()}


def placed(texts):
    return {name: parse_placement(text, partial=True) for name, text in texts.items()}


def test_shardy_and_layout_modes():
    found, pins, modes = read((SAMPLES / "sharded_mlp.mlir").read_bytes())
    assert str(found.mesh) == "data=2,model=4"
    assert pins == {
        **{"0": "S[0], R", "1": "R, S[1]", "2": "R, S[0]", "3": "R, S[0]", "4": "R, R"},
        **{"%5": "S[0], S[1]", "out:0": "S[0], R"},
    }
    assert modes == {"1": "{0,1}", "3": "auto", "out:0": "{0,1}"}
    with pytest.raises(BadInputError, match="a plan has one mesh"):
        read((SAMPLES / "sharded_mlp.mlir").read_bytes(), Mesh.of((8,)))


def test_hlo_shardings():
    found, pins, _ = read(HLO)
    assert (found.mesh, pins) == (GRID, {"0": "S[0], R", "%1": "R, S[1]"})


def test_dtensor_attributes_wrappers_and_clusters():
    found, pins, _ = read(DTENSOR)
    assert (found.mesh, found.hints) == (GRID, placed({"out:0": "S[1], S[0]"}))
    assert next(iter(pins.items())) == ("0", "S[0], R|S[1]")
    assert list(pins.values())[1:] == ["S[0], S[1]", "R, S[0]", "R, S[0]"]  # the wrapper overrides the abs
    with pytest.raises(BadInputError, match="has no mesh"):
        read(DTENSOR.replace(f'}}) {{_mesh = "{MESH}"}}', "})"))
    written = export_module(DTENSOR.encode(), {}, GRID, placed({"0": "S[0], S[1]"}))
    assert "sharding_specs:x,y, mesh" in re.search(r'tf\._layout = "(.*?)"', written.decode())[1]
    assert read(written)[1]["0"] == "S[0], S[1]"


@pytest.mark.parametrize("mode", ["AUTO", "{0}", ""])
def test_a_bad_mode_names_its_argument(mode):
    with pytest.raises(BadInputError, match="layout_mode of '1'"):
        read((SAMPLES / "sharded_mlp.mlir").read_text().replace("{0,1}", mode, 1))


def test_decisions_are_written_in_the_modules_notation_and_xla_obeys_them(tmp_path):
    chosen = {"0": "S[0], R", "1": "R, S[1]", "2": "R, S[0]", "3": "R, S[0]", "%0": "S[0], S[1]", "%4": "S[0], S[1]"}
    chosen |= {"out:0": "S[0], R", "out:1": "R, R"}
    mlp, orders = (SAMPLES / "mlp.mlir").read_bytes(), {"1": (1, 0), "out:1": (1, 0)}
    text, bytecode, hlo = (tmp_path / name for name in ("text", "bytecode", "hlo"))
    for path in (text, bytecode):
        path.write_bytes(
            export_module(mlp, orders, GRID, placed(chosen | {"%5": "S[0], P"}), bytecode=path == bytecode)
        )
        found, pins, modes = read(path.read_bytes())
        assert (found.mesh, modes) == (GRID, {"1": "{0,1}", "out:1": "{0,1}"})
        assert pins == {"4": "R, R", "5": "R, R", "6": "R, R", **chosen}
    tiles = {"0": "S[0], R", "1": "R, S[1]", "%0": "S[0], S[1]", "%1": "R, S[1]", "out:0": "R, S[1]"}
    hlo.write_bytes(export_module(HLO.encode(), {}, GRID, placed(tiles)))
    assert b"sdy" not in hlo.read_bytes() and read(hlo.read_bytes())[1] == tiles

    (inputs, outputs), (x, y) = stored("mlp"), normal((8, 8), (8, 8))
    results = run_in_xla({text: inputs, bytecode: inputs, hlo: {"0": x, "1": y}})
    for path, expected in ((text, outputs), (bytecode, outputs), (hlo, {"0": -x @ y})):
        assert_close(results[path], expected)
    assert "f32[32,16]{0,1}" in text.with_suffix(".hlo").read_text()
    assert "f32[4,8]{1,0}, f32[8,2]{1,0}" in hlo.with_suffix(".hlo").read_text()


def test_the_reference_runs_a_module_whatever_its_annotations():
    x, y = normal((8, 8), (8, 8))
    for text, arguments, expected in ((HLO, [x, y], -x @ y), (DTENSOR, [x], np.sin(np.tanh(np.abs(x))))):
        np.testing.assert_allclose(XlaExecutable(text.encode()).run(arguments)[0], expected, atol=1e-5)
    inputs, outputs = stored("sharded_mlp")
    (result,) = XlaExecutable((SAMPLES / "sharded_mlp.mlir").read_bytes()).run([inputs[str(at)] for at in range(5)])
    assert_close({"0": result}, outputs)
