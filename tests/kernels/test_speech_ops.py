"""The ops of speech and OCR models match the reference in their many forms, at fixed and at run-time sizes."""

import itertools

import numpy as np
import pytest

from intarsia.errors import IntarsiaError
from intarsia.layout.order import channels_last
from tests.ranges.models import OpenGraph
from tests.ranges.test_kernels import assert_right_at_many_sizes
from tests.support.graphs import graph_of, imported, random_feeds
from tests.support.kernels import assert_matches_reference, run_region, whole_region

ENDS = {"a": (1, 3), "b": (4, 41), "c": (4, 20)}
TRANSFORMS = ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel_symmetric")
ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")


def assert_right(g, outputs, layouts=None):
    assert_right_at_many_sizes(g.model(*outputs), ENDS, lambda space: space[:1], layouts)


@pytest.mark.parametrize("seed", range(4))
def test_random_transposed_convolutions(seed):
    g, rank = OpenGraph(seed), 1 + seed % 2
    x, outputs = g.input(("a", 18, "b", "c")[: 2 + rank]), []
    for _ in range(2):
        kernel, strides, dilations = (g.random.integers(1, most, rank).tolist() for most in (6, 4, 3))
        groups, each = g.pick((1, 17), (1, 1), (2, 5), (18, 1))
        options = {"strides": strides, "dilations": dilations, "pads": g.random.integers(0, 2, 2 * rank).tolist()}
        options["output_padding"] = [int(g.random.integers(stride)) for stride in strides]
        operands = [x, g.weight(18, each, *kernel), g.weight(groups * each)]
        outputs.append(g.add("Relu", [g.add("ConvTranspose", operands, group=groups, **options)]))
    assert_right(g, outputs, g.pick(None, channels_last(2 + rank)))


@pytest.mark.parametrize(("kernel", "stride", "pad"), [(2, 2, 0), (6, 2, 2)])
def test_upsampling_under_every_schedule(kernel, stride, pad):
    g = OpenGraph(0)
    operands = [g.input((1, 16, 9, 11)), g.weight(16, 16, kernel, kernel, scale=0.1)]
    model = g.model(g.add("ConvTranspose", operands, strides=[stride] * 2, pads=[pad] * 4))

    def kinds(space):
        return list({tuple(schedule): schedule for schedule in space}.values())

    assert_right_at_many_sizes(model, {}, kinds, channels_last(4))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(mode):
    g = OpenGraph(0)
    x, outputs = g.input(("a", 3, "b", "c")), []
    sizes = g.sizes(g.size(x, 0), 3, 13, g.size(x, 2))
    targets = itertools.cycle([[g.constant(np.float32([1, 1, *s]))] for s in ((2, 4), (0.75, 1.5))] + [["", sizes]])
    for transform, rounding in itertools.product(TRANSFORMS, ROUNDINGS if mode == "nearest" else ROUNDINGS[:1]):
        options = {"mode": mode, "coordinate_transformation_mode": transform, "nearest_mode": rounding}
        outputs.append(g.add("Resize", [x, "", *next(targets)], **options))
    assert_right(g, outputs, channels_last(4) if mode == "linear" else None)


def test_einsum_scans_and_searches():
    g = OpenGraph(0)
    x, z, square = g.input(("a", "b", 8)), g.input(("a", "c", 8)), g.input(("b", "b"))
    equations = {"...id,...jd->...ij": [x, z], "aid,ajd,ik->kj": [x, z, square], "ii,aid": [square, x], "aid->da": [x]}
    outputs = [g.add("Einsum", operands, equation=equation) for equation, operands in equations.items()]
    for flag, other in itertools.product((0, 1), repeat=2):
        outputs.append(g.add("CumSum", [x, g.constant(1)], exclusive=flag, reverse=other))
        found = g.add("ArgMax" if flag else "ArgMin", [g.add("Round", [x])], axis=1 + flag, select_last_index=other)
        outputs.append(g.add("Cast", [found], to=1))
    assert_right(g, outputs)


@pytest.mark.parametrize(
    ("op", "gates", "options"),
    [
        ("LSTM", 4, {"direction": "bidirectional"}),
        ("LSTM", 4, {"input_forget": 1, "clip": 0.7}),
        ("GRU", 3, {"direction": "reverse"}),
        ("GRU", 3, {"linear_before_reset": 1, "direction": "bidirectional"}),
        ("RNN", 1, {"activations": ["Relu"]}),
    ],
)
def test_recurrent_layers(op, gates, options):
    g, size, count = OpenGraph(0), 53, 1 + (options.get("direction") == "bidirectional")
    matrices = [g.weight(count, gates * size, depth, scale=0.1) for depth in (7, size)]
    starts = [g.input((count, "a", size)) for _ in range(1 + (op == "LSTM"))]
    operands = [g.input(("b", "a", 7)), *matrices, g.weight(count, 2 * gates * size), "", *starts]
    g.add(op, operands, hidden_size=size, **options)
    g.nodes[-1].output.extend(["h", "c"][: len(starts)])
    assert_right(g, g.nodes[-1].output)


def test_scatters_apply_repeated_indices_in_order():
    g = OpenGraph(0)
    x, updates = g.input(("b", "c")), g.input((3, "c"))
    rows = g.constant([[1], [-1], [1]])
    outputs = [g.add("ScatterND", [x, rows, updates], reduction=fold) for fold in ("add", "max")]
    each = g.add("Expand", [rows, g.add("Shape", [updates])])
    outputs += [g.add("ScatterElements", [x, each, updates], reduction=fold) for fold in ("none", "mul")]
    assert_right(g, outputs)


def test_a_scatter_out_of_range_is_an_error():
    graph = graph_of("g (int64[2,1] at, float[2] u) => (y) { y = ScatterND(w, at, u) }", w=np.zeros(4, np.float32))
    with pytest.raises(IntarsiaError, match="'at' holds an index outside"):
        run_region(graph, {"at": np.array([[0], [4]]), "u": np.ones(2, np.float32)})


def test_a_recurrent_layer_of_one_step_reads_a_convolution():
    g = OpenGraph(0)
    features = g.add("Transpose", [g.add("Conv", [g.input((1, 4, 3)), g.weight(16, 4, 3)])], perm=[2, 0, 1])
    y = g.add("LSTM", [features, g.weight(1, 128, 16), g.weight(1, 128, 32)], hidden_size=32)
    region = whole_region(imported(g.model(g.add("Relu", [y]))))
    assert_matches_reference(region, random_feeds(region))
