"""Products of narrow types: every route's instructions, and the forms in which models are quantised."""

import platform

import ml_dtypes
import numpy as np
import pytest

from intarsia.backends.c import CBackend
from intarsia.devices.cpu import cpu_device, instruction_set, supports
from intarsia.errors import UnavailableError
from intarsia.frontend.precision import with_precision
from intarsia.graph.quantised import with_own_dequantisers
from intarsia.graph.session import evaluate
from intarsia.layout.order import channels_last
from intarsia.measure.compare import worst_difference
from intarsia.runtime.cpu import generated
from tests.kernels.test_standalone import assert_program_is_right
from tests.ranges.models import RangedKernel
from tests.support import programs
from tests.support.graphs import graph_of, imported, model_of, weights
from tests.support.kernels import cpu_target, run_region, whole_region

HEADER = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>\n'
ROUTES = {
    "ix_dot_avx512_vnni": ("avx512", "avx512_vnni"),
    "ix_dot_avx_vnni": ("avx2", "avx_vnni"),
    "ix_dot_pairs": ("avx2", ""),
    "ix_dot_neon": ("neon", "asimddp"),
    "ix_widen_int8": ("baseline", ""),
}
RANDOM = np.random.default_rng(0)


def levels(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return RANDOM.integers(limits.min, limits.max + 1, shape).astype(dtype)


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def scales(*shape):
    return RANDOM.uniform(0.01, 0.02, shape).astype(np.float32)


def run_on(folder, region, feeds, isa, extension, tolerance=2e-5, emulated=False):
    """Natively where this machine can, and otherwise under QEMU or with the instructions written in plain C."""
    compiler, runner = ["cc"], ()
    native = supports(isa) and extension in {"", *instruction_set(cpu_device()).extensions}
    if isa == "neon" and platform.machine() != "aarch64":
        compiler, runner = [programs.program("aarch64-linux-gnu-gcc"), "-static"], [programs.program("qemu-aarch64")]
    portable = emulated or not (native or runner)
    return assert_program_is_right(folder, region, {}, {}, isa, compiler, runner, portable, extension, feeds, tolerance)


def calls(source, function):
    return f"{function}(" in source[source.index("static __attribute__((noinline))") :]


@pytest.mark.parametrize(("function", "emulated"), [*((name, False) for name in ROUTES), ("ix_dot_avx512_vnni", True)])
def test_integer_sums_are_exact_at_the_types_limits(tmp_path, function, emulated):
    u, s, w = levels(np.uint8, 5, 1026), levels(np.int8, 5, 1026), levels(np.int8, 1026, 37)
    u[0], s[0], s[1], w[:, 0], w[:, 1] = 255, -128, 127, 127, -128
    v, zeros = w.view(np.uint8) ^ 128, levels(np.uint8, 37)
    text = """g (uint8[5,1026] u, int8[5,1026] s) => (int32[5,37] a, int32[5,37] b, int32[5,37] c) {
        a = MatMulInteger(u, w)  b = MatMulInteger(s, w)  c = MatMulInteger(u, v, zero, zeros) }"""
    region = whole_region(graph_of(text, w=w, v=v, zero=np.uint8(3), zeros=zeros))
    results, source = run_on(tmp_path, region, {"u": u, "s": s}, *ROUTES[function], emulated=emulated)
    assert calls(source, function)
    u, s, w, v = (each.astype(np.int64) for each in (u, s, w, v))
    for name, expected in {"a": u @ w, "b": s @ w, "c": (u - 3) @ (v - zeros)}.items():
        np.testing.assert_array_equal(results[name], expected)


def nbits_model(rows, cases, depth=200, columns=40):
    """One product for each case of bits, block size, accuracy level and whether it has zero points."""
    nodes, constants = [], {}
    for n, (bits, block, level, has_zeros) in enumerate(cases):
        blocks = -(-depth // block)
        constants |= {f"w{n}": levels(np.uint8, columns, blocks, block * bits // 8), f"s{n}": scales(columns * blocks)}
        constants |= {f"z{n}": levels(np.uint8, columns * -(-blocks * bits // 8))} if has_zeros else {}
        sizes = f"K={depth}, N={columns}, bits={bits}, block_size={block}, accuracy_level={level}"
        nodes.append(f"y{n} = com.microsoft.MatMulNBits <{sizes}> (x, w{n}, s{n}{f', z{n}' * has_zeros})")
    results = ", ".join(f"float[{rows},{columns}] y{n}" for n in range(len(cases)))
    return model_of(f"{HEADER} g (float[{rows},{depth}] x) => ({results}) {{ {' '.join(nodes)} }}", **constants)


@pytest.mark.parametrize("function", ROUTES)
def test_blocked_weights(tmp_path, function):
    cases = [(4, 32, 4, False), (4, 16, 4, True), (8, 64, 4, False), (4, 32, 0, False), (4, 128, 0, True)]
    region = whole_region(imported(nbits_model(3, [*cases, (8, 32, 1, True), (2, 32, 0, False)])))
    # Whole numbers with a peak of 127 in every block survive the rounding of activations.
    x = RANDOM.integers(-127, 128, (3, 200)).astype(np.float32)
    x[:, ::16] = 127
    _, source = run_on(tmp_path, region, {"x": x}, *ROUTES[function])
    assert calls(source, function.replace("pairs", "small")) == (function != "ix_widen_int8")


def test_activations_are_rounded_only_at_accuracy_level_4():
    region, feeds = (
        whole_region(imported(nbits_model(1, [(4, 32, 0, False), (4, 32, 4, False)]))),
        {"x": floats(1, 200)},
    )
    assert worst_difference(run_region(region, feeds), evaluate(region, feeds)).error < (
        1e-4 if supports("avx2") else 0.1
    )
    feeds["x"][0, 70] = np.nan
    assert all(np.isnan(value).all() for value in run_region(region, feeds).values())


@pytest.mark.parametrize(
    ("precision", "isa", "extension", "function"),
    [
        ("bf16", "avx512", "avx512_bf16", "ix_dot_bf16"),
        ("bf16", "avx2", "", "ix_widen_bf16"),
        ("fp16", "avx2", "", "ix_widen_f16"),
        ("fp16", "neon", "", "ix_widen_f16"),
    ],
)
def test_half_weights_stay_half_as_wide(tmp_path, precision, isa, extension, function):
    text = """g (float[7,65] x, float[1,3,9,9] image) => (float[7,64] y, float[1,64,9,9] z) {
        y = MatMul(x, w)  z = Conv <pads=[1,1,1,1]> (image, f) }"""
    region = whole_region(with_precision(graph_of(text, w=weights(65, 64), f=weights(64, 3, 3, 3)), precision))
    _, source = run_on(tmp_path, region, None, isa, extension, 2e-2 if precision == "bf16" else 3e-3)
    assert calls(source, function)
    assert prepared_bytes(region) <= 2 * 64 * (66 + 36)


def prepared_bytes(region):
    return CBackend().compile(region, {}, {}, cpu_target()).settings["prepared"][-1]


def test_weights_behind_a_dequantiser_stay_narrow():
    text = """g (float[2,64] x) => (float[2,64] a, float[2,64] b, float[2,64] c) {
        p = DequantizeLinear <axis=0, block_size=32> (signed, blocks)  a = MatMul(x, p)
        q = DequantizeLinear <axis=1, block_size=16> (unsigned, across, zeros)  b = Gemm <transB=1> (x, q)
        r = DequantizeLinear <axis=1> (bytes, columns)  c = MatMul(x, r) }"""
    constants = {"signed": levels(ml_dtypes.int4, 64, 64), "blocks": scales(2, 64), "across": scales(64, 4)}
    constants |= {"unsigned": levels(ml_dtypes.uint4, 64, 64), "zeros": levels(ml_dtypes.uint4, 64, 4)}
    region = whole_region(graph_of(text, **constants, bytes=levels(np.int8, 64, 64), columns=scales(64)))
    feeds = {"x": floats(2, 64)}
    assert worst_difference(run_region(region, feeds), evaluate(region, feeds)).error < 1e-5
    assert prepared_bytes(region) < 3 * 64 * 64


def test_a_cpu_without_the_instructions_refuses_the_kernel(monkeypatch):
    text = "g (uint8[2,8] x) => (int32[2,8] y) { y = MatMulInteger(x, w) }"
    region = whole_region(graph_of(text, w=levels(np.int8, 8, 8)))
    monkeypatch.setattr(generated, "cpu_device", lambda: cpu_target(extensions="").device)
    with pytest.raises(UnavailableError, match="which this CPU lacks"):
        run_region(region, {}, target=cpu_target(extensions="avx512_vnni avx_vnni asimddp"))


def test_dynamic_quantisation_and_blocks_take_run_time_sizes():
    text = """g (float[a,b,96] x) => (float[a,b,70] y, float[a,b,70] z) {
        q, scale, zero = DynamicQuantizeLinear(x)  sums = MatMulInteger(q, w, zero, zeros)  real = Cast <to=1> (sums)
        both = Mul(scale, columns)  scaled = Mul(real, both)  y = Relu(scaled)
        z = com.microsoft.MatMulNBits <K=96, N=70, bits=4, block_size=32, accuracy_level=4> (x, packed, blocks) }"""
    constants = {"w": levels(np.int8, 96, 70), "zeros": levels(np.int8, 70), "columns": scales(70)}
    model = model_of(HEADER + text, **constants, packed=levels(np.uint8, 70, 3, 16), blocks=scales(210))
    region = whole_region(imported(model, {"a": "1..3", "b": "1..40"}))
    kernel = RangedKernel(region, {}, CBackend().schedules(region, {}, cpu_target()).schedules[0], cpu_target())
    for a, b, shift in [(1, 1, 0), (3, 40, 0), (2, 13, 9), (1, 7, -9), (1, 2, None)]:
        feeds = {"x": np.zeros((a, b, 96), np.float32) if shift is None else floats(a, b, 96) + shift}
        expected, results = evaluate(imported(model, {"a": a, "b": b}), feeds), kernel.run(feeds, {"a": a, "b": b})
        np.testing.assert_array_equal(results["y"], expected["y"])
        np.testing.assert_allclose(results["z"], expected["z"], atol=0.02 * np.abs(expected["z"]).max())


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(
    ("channels", "filters", "group"), [(3, (40, 3), 1), (40, (40, 40), 1), (40, (40, 20), 2), (40, (40, 1), 40)]
)
def test_static_convolutions(dtype, channels, filters, group):
    name = np.dtype(dtype).name
    text = f"""g ({name}[2,{channels},9,9] x, {name}[2,40,5,5] other) => ({name}[2,40,5,5] y) {{
        image = DequantizeLinear(x, step, zero)  f = DequantizeLinear <axis=0> (w, steps, zeros)
        c = Conv <pads=[1,1,1,1], strides=[2,2], group={group}> (image, f, bias)
        q = QuantizeLinear(c, coarse, zero)  d = DequantizeLinear(q, coarse, zero)
        residual = DequantizeLinear(other, step, zero)  sum = Add(d, residual)
        y = QuantizeLinear(sum, coarse, zero) }}"""
    constants = {"step": np.float32(0.02), "coarse": np.float32(0.3137), "zero": dtype(100), "bias": floats(40)}
    constants |= {"w": levels(dtype, *filters, 3, 3), "steps": scales(40), "zeros": levels(dtype, 40)}
    region = whole_region(graph_of(text, **constants))
    feeds = {"x": levels(dtype, 2, channels, 9, 9), "other": levels(dtype, 2, 40, 5, 5)}
    layouts = dict.fromkeys(("x", "other", "y"), channels_last(4))
    schedule = CBackend().schedules(region, layouts, cpu_target()).schedules[0]
    assert ("span" if group == 40 else "vectors") in schedule
    off = np.abs(run_region(region, feeds, layouts, schedule)["y"].astype(int) - evaluate(region, feeds)["y"])
    assert off.max() <= 1
    assert off.mean() < 0.005  # ties only


def test_integer_convolutions_take_any_image():
    text = """g (float[a,3,b,c] x) => (int32[a,20,d,e] y) {
        q, scale, zero = DynamicQuantizeLinear(x)
        y = ConvInteger <pads=[1,1,1,1], strides=[2,2]> (q, w, zero, own) }"""
    model = model_of(text, w=levels(np.uint8, 20, 3, 3, 3), own=np.uint8(100))
    region = whole_region(imported(model, {"a": "1..2", "b": "1..20", "c": "1..30"}))
    kernel = RangedKernel(region, {}, {}, cpu_target())
    for sizes in ({"a": 1, "b": 1, "c": 1}, {"a": 2, "b": 20, "c": 30}, {"a": 1, "b": 7, "c": 13}):
        feeds = {"x": floats(sizes["a"], 3, sizes["b"], sizes["c"])}
        np.testing.assert_array_equal(kernel.run(feeds, sizes)["y"], evaluate(imported(model, sizes), feeds)["y"])


def test_each_reader_gets_its_own_dequantiser():
    text = "g (int8[4] x) => (float[4] y) { d = DequantizeLinear(x, s)  r = Relu(d)  y = Add(r, d) }"
    graph = with_own_dequantisers(graph_of(text, s=np.float32(0.5)))
    assert [node.op for node in graph.nodes] == ["DequantizeLinear", "Relu", "DequantizeLinear", "Add"]
    assert evaluate(graph, {"x": np.array([-2, 0, 2, 4], np.int8)})["y"].tolist() == [-1, 0, 2, 4]
