import onnx
import pytest

from intarsia.errors import BadInputError
from intarsia.graph.as_written import graph_as_written
from tests.rules.support import parse_graph, parse_model


def test_nothing_is_folded_and_names_count_positions_in_the_file():
    graph = parse_graph("""g (float[2] x) => (float[2] y) {
      k = Constant<value_floats = [1.0, 2.0]>()
      [dead] unused = Abs(x)
      minus = Neg(k)
      [sum] y = Add(x, minus)
    }""")
    assert [node.name for node in graph.nodes] == ["Neg#2", "sum"]
    assert graph.constants["k"].tolist() == [1, 2]
    assert str(graph.types["minus"]) == "float32[2]"


@pytest.mark.parametrize(("ir_version", "inputs"), [(3, ("x",)), (4, ("x", "w"))])
def test_an_initializer_that_is_an_input_is_constant_only_in_old_files(ir_version, inputs):
    graph = parse_graph(f"""<ir_version: {ir_version}, opset_import: ["" : 8]>
      g (float[2] x, float[2] w = {{1, 2}}) => (float[2] y) {{ y = Add(x, w) }}""")
    assert graph.inputs == inputs
    assert ("w" in graph.constants) == ("w" not in inputs)


def test_unsorted_nodes_are_sorted_and_typed():
    graph = parse_graph("g (float[2] x) => (float[2] y) { b = Relu(a) a = Neg(x) c = Abs(x) y = Add(b, c) }")
    assert [node.name for node in graph.nodes] == ["Neg#1", "Relu#0", "Abs#2", "Add#3"]
    assert str(graph.types["b"]) == "float32[2]"


def test_external_weights_need_not_be_present():
    model = parse_model("g (float[1,2] x) => (float[1,2] y) <float[2,2] w = {1,2,3,4}> { y = MatMul(x, w) }")
    weight = model.graph.initializer[0]
    weight.ClearField("float_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="absent.bin")
    graph = graph_as_written(model)
    assert graph.weights(graph.nodes[0]) == ("w",)
    assert graph.types["w"].dims == (2, 2)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("[lost] y = Relu(a)", "'lost' reads 'a'"),
        ("[one] y = Relu(a) [two] a = Neg(y)", "cycle, 'one' -> 'two'"),
        ("y = Neg(x) [again] y = Relu(x)", "'again' writes 'y'"),
        ("a = Neg(x)", "graph output 'y'"),
        ("y = unimported.Op(x)", "cannot be inferred"),
    ],
)
def test_a_malformed_graph_is_bad_input(body, words):
    with pytest.raises(BadInputError, match=words):
        parse_graph(f"g (float[2] x) => (float[2] y) {{ {body} }}")
