"""Fused ops and decided control flow become plain ops, which compute what the model as written does."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import intarsia
from intarsia.errors import IntarsiaError, UnsuitedInputError
from intarsia.frontend.state import appending_orders
from intarsia.graph.ort_session import OrtSession
from intarsia.graph.session import evaluate
from intarsia.kernels.lowering import LOWERERS
from tests.kernels.test_onnx_cases import as_array, cases_by_op
from tests.ranges.models import RangedKernel
from tests.support.graphs import imported, model_of, saved, weights
from tests.support.jobs import tune_locally
from tests.support.kernels import cpu_target, whole_region

RANDOM = np.random.default_rng(0)
TABLES = {"cos": np.cos(weights(40, 8) * 9), "sin": np.sin(weights(40, 8) * 9)}
CONSTANTS = {
    **TABLES,
    **{name: weights(32, seed=seed) for seed, name in enumerate(("gain", "shift", "bias"))},
    "qkv": weights(32, 96),
    "qkv_bias": weights(96),
    "table": weights(9, 32),
    "filters": weights(2, 2, 3, 3),
}
FEEDS = {
    **{name: RANDOM.standard_normal((2, 5, 32), np.float32) for name in "xzv"},
    **{name: RANDOM.standard_normal((2, 2, 3, 16), np.float32) for name in ("pk", "pv")},
    "flat": RANDOM.standard_normal((5, 32), np.float32),
    "extra": RANDOM.standard_normal((1, 2, 5, 5), np.float32),
    "mask": np.int32([[1, 1, 1, 0, 0], [1, 0, 1, 1, 1]]),
    "right": np.int32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]]),
    "lengths": np.int32([3, 5]),
    "ids": np.int32([[1, 8, 0, 3, 3], [2, 7, 5, 4, 6]]),
    "places": np.int64([[1, 8, 0, 3, 3], [2, 7, 5, 4, 6]]),
    "start": np.int64([7]),
}
FUSED = [
    "y = ms.Gelu(x)",
    "y = ms.BiasGelu(x, bias)",
    "y = ms.FastGelu(x, bias)",
    "y = ms.QuickGelu(x)",
    "y = SimplifiedLayerNormalization<epsilon=0.001>(x, gain)",
    'y,"","",s = ms.SkipLayerNormalization(x, z, gain, shift, bias)',
    'y,"","",s = ms.SkipSimplifiedLayerNormalization<epsilon=0.01>(x, z, gain, bias)',
    "y,m,s = ms.EmbedLayerNormalization(ids, mask, table, table, table, gain, shift, right)",
    "y = ms.FusedMatMul<transB=1, alpha=0.3>(x, z)",
    "y = ms.FusedMatMul<transA=1, transBatchA=1, transBatchB=1>(x, z)",
    'y = ms.FusedGemm<activation="LeakyRelu", activation_alpha=0.2>(flat, qkv, qkv_bias)',
    'y = ms.FusedConv<activation="Clip", activation_params=[0.0, 0.5], pads=[1,1,1,1]>(pk, filters)',
    "y = ms.RotaryEmbedding(x, places, cos, sin)",
    "y = ms.RotaryEmbedding<interleaved=1, num_heads=1, rotary_embedding_dim=16>(x, start, cos, sin)",
    "y = ms.Attention<num_heads=2>(x, qkv, qkv_bias, lengths)",
    'y = ms.Attention<num_heads=2, unidirectional=1, scale=0.2>(x, qkv, qkv_bias, mask, "", extra)',
    "y = ms.MultiHeadAttention<num_heads=2>(x, z, v, qkv_bias, mask, extra)",
    "y = ms.MultiHeadAttention<num_heads=2>(x, pk, pv)",
    'y,k,s = ms.MultiHeadAttention<num_heads=2, unidirectional=1>(x, z, v, "", "", "", pk, pv)',
]


def header(opset):
    return f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]>'


def fused_model(statement, opset=21):
    outputs, call = statement.replace("ms.", "com.microsoft.").split(" = ", 1)
    used = set(call[call.rindex("(") + 1 : -1].split(", "))
    feeds = {name: value for name, value in FEEDS.items() if name in used}
    inputs = ", ".join(f"{x.dtype.name.replace('float32', 'float')}{list(x.shape)} {n}" for n, x in feeds.items())
    results = ", ".join(name for name in outputs.split(",") if name != '""')
    text = f"{header(opset)} g ({inputs}) => ({results}) {{ {outputs} = {call} }}"
    return model_of(text, **{name: value for name, value in CONSTANTS.items() if name in used}), feeds


def as_written(model, feeds):
    results = OrtSession(model.SerializeToString(), {}, 1, optimize=False).run(feeds)
    return dict(zip((value.name for value in model.graph.output), results, strict=True))


def assert_same(results, expected):
    for name, value in expected.items():
        assert (results[name].shape, results[name].dtype) == (value.shape, value.dtype), name
        np.testing.assert_allclose(results[name], value, 1e-4, 1e-5, err_msg=name)


def is_plain(graph):
    return all(node.kind in LOWERERS and graph.is_static(node) for node in graph.nodes)


@pytest.mark.parametrize("opset", [11, 23])
@pytest.mark.parametrize("statement", FUSED)
def test_fused_ops(statement, opset):
    model, feeds = fused_model(statement, opset)
    graph = imported(model)
    assert is_plain(graph)
    assert_same(evaluate(graph, feeds), as_written(model, feeds))


def test_a_short_scan_is_unrolled():
    text = """g (float[4] h, float[4,3] x) => (last, steps) {
        last, steps = Scan(h, x) <num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
            scan_output_axes=[-1], body = b (float[4] s, float[4] item) => (float[4] n, float[4] seen) {
                m = Mul(s, h)  n = Add(m, item)  seen = Identity(s) }> }"""
    model, feeds = model_of(text), {"h": weights(4), "x": weights(4, 3)}
    graph = imported(model)
    assert is_plain(graph)
    assert_same(evaluate(graph, feeds), as_written(model, feeds))


def test_a_form_that_is_not_understood_stays_whole():
    model, _ = fused_model("y,mean = ms.SkipLayerNormalization(x, z, gain)")
    assert [node.op for node in imported(model).nodes] == ["SkipLayerNormalization"]


@pytest.mark.parametrize(("op", "least"), [("Attention", 40), ("RotaryEmbedding", 8)])
def test_onnx_cases(op, least):
    expanded = 0
    for case in cases_by_op()[op]:
        graph, (inputs, outputs) = case.model.graph, case.data_sets[0]
        if as_array(outputs[0]).dtype != np.float32:
            continue
        try:
            plain = imported(case.model)
        except IntarsiaError:  # ONNX Runtime lacks this version
            continue
        if is_plain(plain):
            results = evaluate(plain, {value.name: as_array(x) for value, x in zip(graph.input, inputs, strict=True)})
            for value, expected in zip(graph.output, outputs, strict=True):
                np.testing.assert_allclose(results[value.name], as_array(expected), 1e-3, 1e-6, err_msg=case.name)
            expanded += 1
    assert expanded >= least


def grouped(options, packed):
    operands = 'qkv, "", ""' if packed else "q, k, v"
    cut = "" if packed else "q, k, v = Split<axis=2>(qkv, widths)"
    text = f"""{header(21)} g (float[b,s,128] qkv, float[b,2,p,16] pk, float[b,2,p,16] pv, int32[b,t] mask)
        => (float[b,s,64] y, float[b,2,t,16] nk, float[b,2,t,16] nv) {{ {cut}
        sum = ReduceSum<keepdims=0>(mask, axis)  last = Sub(sum, one)
        shape = Shape(mask)  wide = Gather(shape, one)  total = Cast<to=6>(wide)
        y, nk, nv = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, {options}>(
            {operands}, pk, pv, last, total, cos, sin) }}"""
    return model_of(text, axis=[1], one=np.int32(1), widths=[64, 32, 32], **TABLES)


def grouped_feeds(batch, length, past, padding=0):
    shapes = {"qkv": (batch, length, 128), "pk": (batch, 2, past, 16), "pv": (batch, 2, past, 16)}
    mask = np.ones((batch, past + length), np.int32)
    mask[0, past + length - padding :] = 0
    return {name: RANDOM.standard_normal(shape, np.float32) for name, shape in shapes.items()} | {"mask": mask}


@pytest.mark.parametrize(
    ("batch", "options", "packed"),
    [(1, "do_rotary=1", False), (2, "do_rotary=1, rotary_interleaved=1, local_window_size=3, softcap=2.0", True)],
)
def test_grouped_queries_at_every_length(batch, options, packed):
    model = grouped(options, packed)
    graph = imported(model, {"b": batch, "s": "1..9", "p": "0..20", "t": "p+s"})
    assert is_plain(graph)
    kernel = RangedKernel(whole_region(graph), {}, {}, cpu_target())
    for length, past, padding in [(6, 0, 0), (1, 7, 0), (6, 0, 2), (4, 5, 0) if batch == 1 else (1, 7, 3)]:
        feeds = grouped_feeds(batch, length, past, padding)
        results, expected = kernel.run(feeds, {"s": length, "p": past}), as_written(model, feeds)
        if padding and not past:  # the rows of the padding itself mean nothing
            results["y"][0, -padding:] = expected["y"][0, -padding:]
        assert_same(results, expected)
    if batch == 1:
        assert appending_orders(graph, {"pk": "nk", "pv": "nv"}).keys() == {"pk", "nk", "pv", "nv"}
        with pytest.raises(UnsuitedInputError, match="padding in the cache"):
            kernel.run(grouped_feeds(1, 1, 7, 3), {"s": 1, "p": 7})


BRANCHES = """g (float[n,4] x) => (y) {
    size = Shape<end=1>(x)  long = Greater(size, two)  e = Exp(x)
    y = If(long) <
        then_branch = a () => (float[] t) { u = Neg(e)  t = If(long) <
            then_branch = c () => (float[] p) { k = Constant<value_float=3.0>()  p = Mul(u, k) },
            else_branch = d () => (float[] q) { q = Abs(u) }> },
        else_branch = b () => (float[] t) { t = Identity(e) }> }"""


@pytest.mark.parametrize(
    ("size", "ops"), [(2, ["Exp", "Identity"]), ("3..9", ["Exp", "Neg", "Mul"]), ("1..9", ["Greater", "Exp", "If"])]
)
def test_a_branch_that_sizes_decide_is_inlined(size, ops):
    model = model_of(BRANCHES, two=[2])
    graph = imported(model, {"n": size})
    assert [node.op for node in graph.nodes] == ops
    feeds = {"x": weights(*graph.types["x"].dims)}
    assert_same(evaluate(graph, feeds), as_written(model, feeds))


@pytest.mark.parametrize(
    ("turns", "condition", "unrolls"), [(3, "Identity", True), (3, "Not", False), (999, "Identity", False)]
)
def test_a_short_counted_loop_is_unrolled(turns, condition, unrolls):
    text = f"""g (float[2,4] x) => (y, steps) {{
        y, steps = Loop(turns, yes, x) <body = b (int64 i, bool go, float[2,4] h) => (bool on, float[] n, float[] f) {{
            on = {condition}(go)  f = Cast<to=1>(i)  p = MatMul(h, w)  s = Add(p, f)  n = Tanh(s) }}> }}"""
    model = model_of(text, turns=turns, yes=True)
    model.graph.node[0].attribute[0].g.initializer.append(numpy_helper.from_array(weights(4, 4), "w"))
    for output in model.graph.node[0].attribute[0].g.output[1:]:
        output.type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None))
    graph, feeds = imported(model), {"x": weights(2, 4)}
    assert is_plain(graph) == unrolls
    assert_same(evaluate(graph, feeds), as_written(model, feeds))


def test_a_session_of_grouped_queries_is_tuned_and_right(tmp_path):
    model = grouped("do_rotary=1", packed=False)
    options = {"dims": {"b": 1, "s": 1, "p": "0..12", "t": "p+s"}, "state": ["pk=nk", "pv=nv"], "backends": ["c"]}
    plan = intarsia.load_plan(tune_locally(saved(model, tmp_path), tmp_path, **options).plan)
    session, feeds = plan.session(), grouped_feeds(1, 1, 0)
    for step in range(4):
        given = {name: grouped_feeds(1, 1, step)[name] for name in ("qkv", "mask")}
        expected = as_written(model, feeds | given)
        assert_same(session.run(given), {"y": expected["y"]})
        feeds = {"pk": expected["nk"], "pv": expected["nv"]}
