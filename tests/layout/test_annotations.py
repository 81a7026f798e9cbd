"""Each of TensorFlow's functions for reading and writing annotations, on the ONNX encoding."""

import json

import onnx
import pytest

from intarsia import BadInputError
from intarsia.layout.annotations import Annotations, metadata, node_mesh, set_layouts, set_single_layout
from intarsia.layout.notations.dtensor import DTensorLayout, DTensorMesh
from tests.layout.models import MESH, annotate, layout, model_of

ROWS, COLUMNS = layout("x,unsharded,"), layout("unsharded,y,")
A, B = DTensorLayout.parse(ROWS), DTensorLayout.parse(COLUMNS)

SPLIT = """(float[8,8] x) => (float[4,8] y) {
    top, bottom = Split<num_outputs=2>(x)
    left = Identity(top)
    right = Identity(bottom)
    y = Add(left, right)
}"""
LOOP = """(float[8,8] x, int64 n) => (float[8,8] y) {
    y = Loop<body = body(int64 i, bool go, float[8,8] v) => (bool on, float[8,8] w) {
        on = Identity(go)
        w = Neg(v)
    }>(n, "", x)
}"""


def split(entries=None, wrappers=(), key="_layout"):
    graph = model_of(SPLIT).graph
    if entries is not None:
        annotate(graph.node[0], **{key: entries if isinstance(entries, str) else json.dumps(entries)})
    for node, text in zip(graph.node[1:], wrappers, strict=False):
        annotate(node, **{"tf.DTensorLayout": text})
    return Annotations(graph), graph.node[0], graph


@pytest.mark.parametrize(
    ("entries", "wrappers", "expected"),
    [
        (None, (), []),
        ([ROWS, ""], (), [A, None]),
        ([ROWS, ROWS, COLUMNS], (), [A, A, B]),
        ([ROWS, ROWS], (COLUMNS,), [A, A]),
        ([ROWS, ROWS], (COLUMNS, ROWS), [B, A]),
    ],
    ids=["absent", "placeholder", "too long", "partly wrapped", "wrapped"],
)
def test_layouts_of_an_op(entries, wrappers, expected):
    annotations, node, _ = split(entries, wrappers)
    assert annotations.layouts(node) == expected
    if None in expected:
        with pytest.raises(BadInputError, match=r"result 1 .* has no layout"):
            annotations.required_layouts(node)
    else:
        assert annotations.required_layouts(node) == expected


def test_another_attribute_can_be_named():
    annotations, node, _ = split([ROWS], key="mine")
    assert (annotations.layouts(node), annotations.layouts(node, "mine")) == ([], [A])
    assert annotations.single_layout(node, "mine") == A


def test_a_returned_result_is_not_wrapped():
    _, node, graph = split([ROWS, ROWS], (COLUMNS, COLUMNS))
    graph.output.add(name="top")
    assert Annotations(graph).layouts(node) == [A, A]


@pytest.mark.parametrize("entries", [["sharding_specs:q, mesh:" + MESH], ROWS, "[1]", "[" * 100_000], ids=len)
def test_malformed_text_is_an_error_that_names_the_node(entries):
    annotations, node, _ = split(entries)
    for read in (annotations.layouts, annotations.single_layout, lambda _: annotations.operand_layout("top")):
        with pytest.raises(BadInputError, match="_layout of the Split node"):
            read(node)


@pytest.mark.parametrize(
    ("entries", "wrappers", "expected"),
    [(None, (), None), ([], (), None), ([""], (), None), ([ROWS], (), A), (["", ""], (COLUMNS, ROWS), B)],
)
def test_single_layout(entries, wrappers, expected):
    annotations, node, _ = split(entries, wrappers)
    assert annotations.single_layout(node) == expected
    if expected:
        assert annotations.required_single_layout(node) == expected
    else:
        with pytest.raises(BadInputError, match="has no layout"):
            annotations.required_single_layout(node)


def test_two_entries_are_not_single_even_if_empty():
    annotations, node, _ = split(["", ""])
    with pytest.raises(BadInputError, match="2 entries"):
        annotations.single_layout(node)


def test_layout_of_an_operand():
    assert split(None, (COLUMNS,))[0].operand_layout("left") == B
    assert split(["", COLUMNS])[0].operand_layout("bottom") == B
    assert split([])[0].operand_layout("bottom") is None
    with pytest.raises(BadInputError, match="no entry for result 1"):
        split([ROWS])[0].operand_layout("bottom")
    annotations, _, graph = split()
    assert annotations.operand_layout("x") is None
    annotate(graph.input[0], **{"tf._layout": ROWS})
    assert annotations.operand_layout("x") == annotations.required_operand_layout("x") == A
    with pytest.raises(BadInputError, match="'v' is neither"):
        Annotations(model_of(LOOP).graph).operand_layout("v")


def test_required_operands_go_in_order_and_stop_at_the_first_failure():
    annotations, _, graph = split(None, (COLUMNS, ROWS))
    assert annotations.required_operand_layouts(graph.node[3]) == [B, A]
    annotations, _, graph = split()
    with pytest.raises(BadInputError, match="tensor 'left' has no layout"):
        annotations.required_operand_layouts(graph.node[3])


def test_setting_replaces_the_attribute_with_canonical_text():
    annotations, node, _ = split([COLUMNS])
    set_layouts(node, [None, A])
    assert json.loads(metadata(node, "_layout")) == ["", str(A)] != ["", ROWS]
    assert annotations.layouts(onnx.NodeProto.FromString(node.SerializeToString())) == [None, A]
    set_single_layout(node, None)
    assert [entry.value for entry in node.metadata_props] == ['[""]']


def test_mesh_of_an_op():
    _, node, _ = split()
    assert node_mesh(node) is node_mesh(None) is None
    assert node_mesh(annotate(node, _mesh=MESH)) == DTensorMesh.parse(MESH)
    with pytest.raises(BadInputError, match="_mesh of"):
        node_mesh(annotate(node, _mesh=""))


def test_mesh_of_the_nearest_cluster():
    graph = model_of(LOOP).graph
    annotations, inner = Annotations(graph), graph.node[0].attribute[0].g.node[1]
    with pytest.raises(BadInputError, match="in no cluster"):
        annotations.enclosing_mesh(inner)
    annotate(graph.node[0], **{"tf_device.cluster": "outer"})
    annotate(graph, **{"tf_device.cluster/outer": MESH})
    assert annotations.enclosing_mesh(inner) == DTensorMesh.parse(MESH)
    with pytest.raises(BadInputError, match="has no mesh"):
        annotations.enclosing_mesh(annotate(inner, **{"tf_device.cluster": "nearer"}))


def test_default_layout_of_a_result():
    annotations, _, graph = split()
    assert annotations.default_layout(0) is None
    annotate(graph.output[0], **{"tf._default_layout": ROWS})
    assert annotations.default_layout(0) == A
