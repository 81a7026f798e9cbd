"""The table of features that each notation has, and the errors that users meet."""

import pickle

import pytest

from intarsia import BadInputError
from intarsia.layout import InexpressibleError, NotationError, parse_layout
from intarsia.layout.mesh import Mesh
from intarsia.layout.modes import LayoutMode

CPUS = "|x=2,y=4|*CPU"
TARGETS = ("relax-placement", "dtensor-layout", "sdy", "hlo-sharding", "onnx")


def sdy(lists):
    return "sdy", f"#sdy.sharding<@mesh, {lists}>"


@pytest.mark.parametrize(
    ("source", "feature", "refusers"),
    [
        (sdy('[{"x"}, {}]'), "", ""),
        (sdy('[{"x", "y"}, {}]'), "several mesh axes", "dtensor"),
        (sdy('[{"y", "x"}, {}]'), "mesh axes", "relax dtensor"),
        (sdy('[{"y":(1)2}, {}]'), "sub-axes", "relax dtensor"),
        (sdy('[{"x"}, {}], unreduced={"y"}'), "partial sum", "relax dtensor onnx"),
        (sdy("[{?}, {?}]"), "left to the compiler", "relax"),
        (sdy('[{"x"}, {?}]'), "to the compiler", "relax hlo onnx"),
        (sdy('[{"x", ?}, {}]'), "both split and open", "relax dtensor hlo onnx"),
        (sdy('[{"x"}p1, {}]'), "priorities", "relax dtensor hlo onnx"),
        (("dtensor-layout", f"sharding_specs:match,x, mesh:{CPUS}"), "match", "relax sdy hlo onnx"),
        (("dtensor-layout", f"parted:x,unsharded, mesh:{CPUS}"), "parted", "relax sdy hlo onnx"),
        (("hlo-sharding", "{manual}"), "manual", "relax dtensor sdy onnx"),
        (("hlo-sharding", "{unreduced}"), "partial sum", "relax dtensor onnx"),
        (("hlo-sharding", "{maximal device=3}"), "one device of a larger mesh", "relax"),
        (("hlo-sharding", "{mesh['x'=2,'y'=4], [{'x'}, {}]}"), "", ""),
        (("xla-layout-mode", "{0,1}"), "memory order", "relax dtensor sdy hlo onnx"),
    ],
)
def test_a_feature_is_kept_or_refused_by_name(source, feature, refusers):
    layout = parse_layout(*source, (8, 16), "x=2,y=4")
    assert str(layout).startswith(source[1][:30])
    for target in TARGETS:
        if target.partition("-")[0] in refusers:
            with pytest.raises(InexpressibleError, match=feature) as refusal:
                layout.to(target)
            assert str(pickle.loads(pickle.dumps(refusal.value))) == str(refusal.value)
        else:
            there = parse_layout(target, str(layout.to(target)), (8, 16), "x=2,y=4")
            assert there.slices() == layout.slices()
            assert target == source[0] or there.to(source[0]).to(target).value == there.value


def test_one_device_in_each_notation():
    layout = parse_layout("hlo-sharding", "{maximal device=3}", [4])
    assert [str(layout.to(target)) for target in TARGETS] == [
        "R",
        "maximal:true, mesh:/job:localhost/task:0/device:CPU:3",
        "#sdy.sharding<mesh<[], device_ids=[3]>, []>",
        "{maximal device=3}",
        "device: [3]",
    ]
    for target in TARGETS:
        assert layout.to(target).to("hlo-sharding").value == layout.value
        assert layout.to(target).slices() == {3: ((0, 4),)}


def test_a_dtensor_mesh_lends_its_names():
    mesh = "pod|b=2|1,0|1|/job:w/task:1/device:GPU:0"
    layout = parse_layout("relax-placement", "S[1]", [2, 4], mesh).to("dtensor-layout")
    assert str(layout) == f"sharding_specs:unsharded,b, mesh:{mesh}"
    assert str(layout.to("dtensor-mesh").to("sdy")) == 'sdy.mesh @mesh = <["b"=2], device_ids=[1, 0]>'


def test_onnx_groups_and_axis_order():
    assert str(parse_layout("relax-placement", "S[0], R", [4], "2,2").to("onnx")) == (
        "device: [-1, -2] index_to_device_group_map { key: -1 value: [0, 1] } "
        "index_to_device_group_map { key: -2 value: [2, 3] } sharded_dim { axis: 0 simple_sharding { num_shards: 2 } }"
    )
    halves = "sharded_dim { axis: %d simple_sharding { num_shards: 2 } }"
    columns_first = parse_layout("onnx", f"device: [0, 1, 2, 3] {halves % -1} {halves % 0}", [4, 4], "2,2")
    assert str(columns_first.to("relax-placement")) == "S[1], S[0]"
    fused = "device: [0, 1] sharded_dim { axis: 0 simple_sharding { dim_value: 2 num_shards: %d } simple_sharding { dim_value: 4 num_shards: %d } }"  # noqa: E501
    assert str(parse_layout("onnx", fused % (2, 1), [8]).to("hlo-sharding")) == "{devices=[2]<=[2]}"
    with pytest.raises(InexpressibleError, match="fused axes"):
        parse_layout("onnx", fused % (1, 2), [8]).to("hlo-sharding")


@pytest.mark.parametrize(
    ("notation", "text", "column"),
    [
        ("relax-placement", "S[0], r", 7),
        ("relax-placement", "S[0 ]", 5),
        ("relax-placement", "S[" + "9" * 5000 + "]", 3),
        ("xla-layout-mode", "{1,0:T(2)D(C)}", 10),
        ("dtensor-mesh", "|x=2|0,1|0,1", 13),
        ("dtensor-mesh", "|x=1|0|0|/device:CPU:0", 10),
        ("dtensor-layout", f"sharding_specs:x,scalar, mesh:{CPUS}", 18),
        ("dtensor-layout", f"sharding_specs:match,match, mesh:{CPUS}", 22),
        ("dtensor-layout", f"maximal:true, mesh:{CPUS}", 15),
        ("hlo-sharding", "{devices=[2,2]0,1,2}", 15),
        ("sdy", "#sdy.sharding<@mesh, [{}p1]>", 25),
        ("sdy", '#sdy.sharding<@mesh, [{}], unreduced=max{"x"}>', 38),
        ("onnx", "device: [0, x]", 13),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_parse_error_gives_its_column(notation, text, column):
    with pytest.raises(NotationError, match=f"at column {column}:") as error:
        parse_layout(notation, text)
    assert error.value.column == column
    assert len(str(error.value)) < 350


@pytest.mark.parametrize(
    ("arguments", "target", "message"),
    [
        (("relax", "R"), "sdy", "choose from relax-placement"),
        (("relax-placement", "R", None, "2"), "sdy", "--shape"),
        (("hlo-sharding", "{devices=[2]0,1}", [4]), "sdy", "--mesh"),
        (("hlo-sharding", "{devices=[4]0,3,1,2}", [4], "2,2"), "sdy", "no assignment"),
        (("hlo-sharding", "{devices=[4]<=[4]}", [4], "8"), "sdy", "not those of the mesh"),
        (("hlo-sharding", "{devices=[4]<=[4]}", [6]), "onnx", "evenly"),
        (("hlo-sharding", "{devices=[99999999]<=[99999999]}"), "onnx", "limit"),
        (("dtensor-mesh", "|x=999999,y=999999|*CPU"), "sdy", "limit"),
        (("dtensor-layout", f"sharding_specs:x, mesh:{CPUS}", [4], "x=8"), "sdy", "use one mesh"),
        (("relax-placement", "S[0]", [4], "x=2@4,5"), "sdy", "not a permutation"),
        (("relax-placement", "S[0]", [4], "any=2"), "dtensor-layout", "named 'any'"),
        (("onnx", "device: [-1]", [4]), "sdy", "group that is missing"),
    ],
)
def test_bad_requests_name_their_cause(arguments, target, message):
    with pytest.raises(BadInputError, match=message):
        parse_layout(*arguments).to(target)


def test_values_compare_by_structure():
    assert len({Mesh.parse("x=2, y=2"), Mesh.parse("2,2@0,1,2,3"), Mesh.of((2, 2))}) == 1
    assert Mesh.parse("2,2@1,0,2,3") != Mesh.of((2, 2))
    assert len({parse_layout("hlo-sharding", text) for text in ("{devices=[2]0,1}", "{devices=[2]<=[2]}")}) == 1


def test_a_mode_gives_the_order_that_a_plan_keeps():
    assert [LayoutMode.parse(text).order(4) for text in ("default", "auto", "{1,3,2,0}")] == [
        (0, 1, 2, 3),
        None,
        (0, 2, 3, 1),
    ]
    with pytest.raises(BadInputError, match=r"asks for tiles.*use \{1,0\}"):
        LayoutMode.parse("{1,0:T(8,128)}").order(2)


def test_xlas_notations_state_an_uneven_split_and_the_others_refuse_it():
    tiled = parse_layout("hlo-sharding", "{devices=[4]<=[4]}", [30522], "x=4")
    expected = {0: ((0, 7631),), 1: ((7631, 15262),), 2: ((15262, 22893),), 3: ((22893, 30522),)}
    assert tiled.slices() == tiled.to("sdy").slices() == expected
    for notation in ("relax-placement", "dtensor-layout", "onnx"):
        with pytest.raises(BadInputError, match="evenly"):
            tiled.to(notation)
