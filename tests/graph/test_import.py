"""Import: what is folded, what is kept, what is refused, and what the structure's digest sees."""

import numpy as np
import onnx
import pytest

from intarsia.errors import BadInputError
from intarsia.frontend.files import read_arrays, write_arrays
from intarsia.frontend.importer import import_model
from intarsia.graph.structure import structure_digest
from tests.support.graphs import HAZARDS, graph_of, imported, model_of, saved, small_cnn, weights


def test_shape_arithmetic_folds_once_dimensions_are_bound():
    text = """g (float[batch,seq,8] x) => (float[a,b] y) {
        s = Shape(x)  n = Slice(s, zero, one)  target = Concat <axis=0> (n, rest)  [flat] y = Reshape(x, target)
        dead = Relu(x) }"""
    graph = imported(model_of(text, zero=[0], one=[1], rest=[-1]), {"batch": 2, "seq": 5})
    assert ([node.name for node in graph.nodes], graph.types["y"].dims) == (["flat"], (2, 40))


def test_unnamed_and_repeated_nodes_are_named_by_their_place_in_the_file():
    text = "g (float[2] x) => (float[2] y) { [twin] y = Neg(b)  [twin] b = Abs(a)  a = Relu(x) }"
    assert [node.name for node in graph_of(text).nodes] == ["Relu#2", "Abs#1", "Neg#0"]


def test_an_initializer_that_is_an_input_is_a_constant_only_below_ir_4():
    for version, inputs in ((3, ("x",)), (4, ("x", "w"))):
        header = f'<ir_version: {version}, opset_import: ["" : 9]>'
        assert (
            graph_of(header + "g (float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }", w=weights(2)).inputs
            == inputs
        )


def test_an_axis_with_no_symbol_can_be_bound():
    model = model_of("g (float[?,3] x) => (float[?,3] y) { y = Relu(x) }")
    assert imported(model, {"x:0": 4}).types["y"].dims == (4, 3)


@pytest.mark.parametrize(
    ("text", "dims", "message"),
    [
        ("g (float[n] x) => (float[n] y) { y = Relu(x) }", {}, "dimension 'n' of input 'x'; pass --dim n=SIZE"),
        ("g (float[n] x) => (float[n] y) { y = Relu(x) }", {"m": 1}, "no dimension 'm'; it has 'n'"),
        ("g (float[n,n] x) => (float[n,n] y) { y = Relu(x) }", {"n": 2**30}, "over the limit of 32 GiB"),
        (
            "g (float[n] x, float[3] z) => (float[n] y) { [sum] y = Add(x, z) }",
            {"n": 2},
            r"node 'sum' \(Add of float32\[2\]",
        ),
        ("g (float[2] x) => (float[2] y) { [odd] y = NoSuchOp(x) }", {}, "node 'odd'.*standard ops"),
        ("g (float[2] x) => (float[2] y) { y = Add(x, ghost) }", {}, "'ghost', which nothing defines"),
        ("g (float[2] x) => (float[2] y) { a = Add(x, y)  y = Relu(a) }", {}, "has a cycle"),
        ("g (float[2] x) => (float[2] y) { y = Abs(x)  y = Relu(x) }", {}, "writes 'y', which is already defined"),
    ],
)
def test_bad_graphs(text, dims, message):
    with pytest.raises(BadInputError, match=message):
        imported(model_of(text), dims)


def test_every_truncation_is_refused(tmp_path):
    content = (HAZARDS / "diamond_cycle.onnx").read_bytes()
    for length in range(0, len(content), 7):
        (tmp_path / "cut.onnx").write_bytes(content[:length])
        with pytest.raises(BadInputError, match="ONNX model"):
            import_model(tmp_path / "cut.onnx", {})


def test_weight_files_that_are_short_missing_or_elsewhere(tmp_path):
    path = saved(small_cnn(), tmp_path, external=True)
    (tmp_path / "weights.bin").write_bytes(bytes(100))
    with pytest.raises(BadInputError, match=r"'weights\.bin' ends before"):
        import_model(path, {})
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(BadInputError, match="is missing; put it beside the model"):
        import_model(path, {})
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../weights.bin"
    path.write_bytes(model.SerializeToString())
    with pytest.raises(BadInputError, match="outside the model's folder"):
        import_model(path, {})


def test_archives_keep_any_tensor_name(tmp_path):
    arrays = {"file": np.arange(3), "enc/in:0": np.float32(2).reshape(()), "größe": np.zeros((0, 2))}
    write_arrays(tmp_path / "a.npz", {name: np.asarray(value) for name, value in arrays.items()})
    for loaded in (read_arrays(tmp_path / "a.npz"), np.load(tmp_path / "a.npz")):
        assert {name: loaded[name].tolist() for name in loaded} == {
            name: value.tolist() for name, value in arrays.items()
        }


def test_the_digest_ignores_names_and_weight_values():
    assert structure_digest(imported(small_cnn())) == structure_digest(imported(small_cnn(seed=9, prefix="copy.")))


def test_the_digest_sees_everything_else():
    def digest(body, shape="4,4", opset=21, **constants):
        header = f'<ir_version: 10, opset_import: ["" : {opset}]>'
        return structure_digest(graph_of(f"{header} g (float[{shape}] x) => (float[] y) {{ {body} }}", **constants))

    square = weights(4, 4)
    digests = [
        digest("y = Gemm(x, w)", w=square),
        digest("y = Gemm(w, x)", w=square),
        digest("y = Gemm <transB=1> (x, w)", w=square),
        digest("y = Gemm(x, x)"),
        digest("y = Gemm(x, w)", shape="5,4", w=square),
        digest("y = Softmax(x)"),
        digest("y = Softmax(x)", opset=11),
        digest("y = Mul(x, w)", w=np.float32(2)),
        digest("y = Mul(x, w)", w=np.float32(3)),
        digest("y = Slice(x, a, b)", a=[0], b=[2]),
        digest("y = Slice(x, a, b)", a=[1], b=[3]),
    ]
    assert len(set(digests)) == len(digests)


def test_an_external_tensor_inside_a_local_function(tmp_path):
    text = """<ir_version: 10, opset_import: ["" : 21, "local" : 1]>
    g (float[2] x) => (float[2] y) { y = local.shift(x) }
    <domain: "local", opset_import: ["" : 21]> shift (a) => (b) { c = Constant <value_int=0> ()  b = Add(a, c) }"""
    model, shift = model_of(text), weights(2)
    model.functions[0].node[0].attribute[0].CopyFrom(
        onnx.helper.make_attribute("value", onnx.numpy_helper.from_array(shift))
    )
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="w", size_threshold=0, convert_attribute=True)
    assert (tmp_path / "w").stat().st_size
    np.testing.assert_array_equal(*import_model(path, {}).constants.values(), shift)
