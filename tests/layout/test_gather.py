"""Annotations in every notation become one set of constraints."""

import json

import onnx
import pytest

from intarsia import BadInputError
from intarsia.frontend.annotations import gather_constraints, read_constraints
from intarsia.layout.constraints import LayoutConstraints
from intarsia.layout.device_specs import write_specs
from intarsia.layout.mesh import Mesh
from intarsia.layout.placement import parse_placement
from tests.layout.models import MESH, annotate, layout, model_of

GRID = Mesh.of((2, 4))
INLINE = 'mesh<["x"=2, "y"=4]>'


@pytest.fixture
def model():
    return model_of("(float[n,8] x, float[8,8] w) => (float[n,8] y) { h = MatMul(x, w) g = Identity(h) y = Relu(g) }")


def pins(model, mesh=None):
    return {name: str(pin) for name, pin in gather_constraints(model, mesh).pins.items()}


def test_a_plain_model_has_only_the_mesh_of_its_job(model, tmp_path):
    onnx.save(model, tmp_path / "model.onnx")
    assert read_constraints(tmp_path / "model.onnx") == LayoutConstraints()
    assert read_constraints(tmp_path / "model.onnx", GRID) == LayoutConstraints(GRID)


def test_layouts_bind_and_default_layouts_hint(model):
    graph = model.graph
    annotate(graph.input[0], **{"tf._layout": layout("x,any,"), "mhlo.layout_mode": "auto"})
    annotate(graph.node[0], _layout=json.dumps([layout("y,x,")]))
    annotate(graph.node[1], **{"tf.DTensorLayout": layout("unsharded,y,")})
    annotate(graph.node[2], _layout='[""]')
    annotate(graph.output[0], **{"tf._default_layout": layout("x,unsharded,"), "mhlo.layout_mode": "{0, 1}"})
    found = gather_constraints(model)
    assert pins(model) == {"x": "S[0], R|S[1]", "h": "R, S[1]", "g": "R, S[1]"}
    assert (found.mesh, found.hints) == (GRID, {"y": parse_placement("S[0], R")})
    assert {name: str(mode) for name, mode in found.modes.items()} == {"x": "auto", "y": "{0,1}"}


def test_a_hint_alone_neither_shards_nor_conflicts(model):
    annotate(model.graph.output[0], **{"tf._default_layout": layout("x,unsharded,")})
    assert gather_constraints(model) == LayoutConstraints()
    assert gather_constraints(model, Mesh.of((2,))).hints == {}


def test_a_cluster_gives_its_mesh(model):
    annotate(model.graph, **{"tf_device.cluster/c": MESH})
    annotate(model.graph.node[0], **{"tf_device.cluster": "c"})
    assert gather_constraints(model).mesh == GRID
    annotate(model.graph.node[2], _mesh="|x=8|*CPU")
    with pytest.raises(BadInputError, match="a plan has one mesh"):
        gather_constraints(model)


@pytest.mark.parametrize(
    ("lists", "pin"),
    [
        ('[{"x", ?}, {}]', "S[0], R|S[0]"),
        ('[{"y", ?}, {?}]', "R|S[1], S[0]"),
        ('[{?}p0, {}], replicated={"y"}', "R|S[0], R"),
        ('[{}, {}], unreduced={"y"}', "R, P"),
        ("[{?}, {?}]", None),
    ],
)
def test_open_axes_allow_what_shardy_could_add(model, lists, pin):
    annotate(model.graph.node[0], **{"sdy.sharding": f"#sdy.sharding<{INLINE}, {lists}>"})
    assert pins(model).get("h") == pin


def test_a_mesh_is_found_for_tiles(model):
    annotate(model.graph.input[0], **{"mhlo.sharding": "{replicated}"})
    assert gather_constraints(model).mesh is None
    annotate(model.graph.input[1], **{"mhlo.sharding": "{devices=[1,4,2]<=[2,4]T(1,0) last_tile_dim_replicate}"})
    assert (gather_constraints(model).mesh, pins(model)) == (GRID, {"x": "R, R", "w": "R, S[1]"})
    assert pins(model, Mesh.of((2, 2, 2)))["w"] == "R, S[1], S[1]"


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"_layout": json.dumps([layout("x,")])}, "describes 1 tensor axes, but the tensor has 2"),
        ({"_layout": json.dumps([layout("x,any,", "|x=8|*CPU")])}, "a plan has one mesh"),
        ({"_layout": json.dumps([layout("match,x,")])}, "match"),
        ({"sdy.sharding": f'#sdy.sharding<{INLINE}, [{{"y", "x"}}, {{}}]>'}, "out of mesh order"),
        ({"mhlo.sharding": "{maximal device=1}"}, "one device of a larger mesh"),
        ({"mhlo.sharding": "{replicated}", "_layout": json.dumps([layout("x,y,")])}, "make them agree"),
    ],
)
def test_what_a_plan_cannot_keep_is_refused_with_its_node(model, entries, message):
    annotate(model.graph.node[0], **entries).name = "product"
    with pytest.raises(BadInputError, match=f"node 'product'.*{message}"):
        gather_constraints(model, GRID)


def test_annotations_inside_functions_are_not_ignored(model):
    model.functions.add(name="f").node.append(annotate(onnx.NodeProto(name="inner"), _mesh=MESH))
    with pytest.raises(BadInputError, match=r"'inner'.*inline it"):
        gather_constraints(model)


def with_specs(model):
    texts = {"x": "S[0], R", "w": "R, S[1]", "h": "S[0], P", "g": "S[1], S[0]"}
    write_specs(model, GRID, {name: parse_placement(text, partial=True) for name, text in texts.items()})
    return {name: text for name, text in texts.items() if "P" not in text}


def test_onnx_specs_round_trip(model):
    written = with_specs(model)
    onnx.checker.check_model(model)
    assert pins(model, GRID) == pins(model) == written


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda each: setattr(each, "configuration_id", "other"), "unknown configuration 'other'"),
        (lambda each: setattr(each.sharding_spec[0], "tensor_name", "y"), "neither reads nor gives"),
        (lambda each: setattr(each.sharding_spec[0].sharded_dim[0], "axis", -3), "axis -3"),
        (lambda each: each.sharding_spec[0].index_to_device_group_map[0].value.append(8), "configuration lacks"),
        (lambda each: each.sharding_spec[0].device.pop(), "2 shards but 1 device"),
    ],
)
def test_onnx_specs_are_checked(model, damage, message):
    with_specs(model)
    damage(model.graph.node[0].device_configurations[0])
    with pytest.raises(BadInputError, match=message):
        gather_constraints(model)
