from intarsia.rules.kinds import FusionKind, node_kinds
from tests.rules.support import found_by, parse_graph


def kind_of_last(text):
    return node_kinds(parse_graph(text))[-1]


def test_a_reshape_to_a_graph_input_is_opaque_whatever_shape_it_declares():
    assert kind_of_last("g (float[4] x, int64[2] to) => (float[2,2] y) { y = Reshape(x, to) }") == FusionKind.OPAQUE


def test_a_reshape_to_a_static_tensors_shape_is_injective():
    text = "g (float[4] x, float[2,2] like) => (float[2,2] y) { to = Shape(like) y = Reshape(x, to) }"
    assert kind_of_last(text) == FusionKind.INJECTIVE


def test_a_computed_fill_value_does_not_make_pad_opaque():
    text = "g (float[4] x, float fill) => (float[6] y) <int64[2] pads = {1,1}> { y = Pad(x, pads, fill) }"
    assert kind_of_last(text) == FusionKind.INJECTIVE


def test_batch_normalization_fuses_only_for_inference():
    text = "g (float[2,2] x, float[2] p) => (float[2,2] y) { %s = BatchNormalization%s(x, p, p, p, p) }"
    assert kind_of_last(text % ("y", "")) == FusionKind.BROADCAST
    assert kind_of_last(text % ("y, mean, var", "<training_mode = 1>")) == FusionKind.OPAQUE


def test_a_custom_op_is_opaque_even_under_a_standard_name():
    assert kind_of_last("g (float[2] x) => (float[2] y) { y = acme.Relu(x) }") == FusionKind.OPAQUE


def test_the_host_takes_sequences_but_not_arithmetic_on_data():
    graph = parse_graph("""g (int64[1] x) => (int64[1] mixed) <int64 zero = {0}> {
      [pack] pack = SequenceConstruct(x)
      [pick] pick = SequenceAt(pack, zero)
      [size] size = Size(pick)
      [twice] twice = Add(size, size)
      [mixed] mixed = Add(twice, x)
    }""")
    assert found_by(graph, {"rule": "host"}) == ["pack", "pick", "size", "twice"]


def test_an_op_outside_the_table_is_opaque_however_like_one_it_is():
    for call in ("LRN<size = 1>", "Mish", "Mean", "Softsign"):
        assert kind_of_last(f"g (float[1,2,2,2] x) => (float[1,2,2,2] y) {{ y = {call}(x) }}") == FusionKind.OPAQUE
