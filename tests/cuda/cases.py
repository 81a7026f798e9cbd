"""Regions for each GPU backend. The tests with a card and those without run the same ones."""

import numpy as np

from tests.cuda.support import whole
from tests.support.graphs import graph_of, weights


def ints(*values):
    return np.array(values, np.int64)


def case(inputs, body, outputs="float y", **constants):
    """A function that makes the region, so that collecting tests imports no model."""
    declared = ", ".join(f"{dtype}[] {name}" for dtype, name in map(str.split, outputs.split(",")))
    return lambda: whole(graph_of(f"g ({inputs}) => ({declared}) {{ {body.replace(';', chr(10))} }}", **constants))


def _norm(channels):
    return {name: np.abs(weights(channels, seed=seed)) + 0.5 for seed, name in enumerate(("s", "b", "m", "v"))}


GENERATED = {
    "odd elementwise": case("float[3,7,13] x, float[7,1] z", "a = Mul(x, z); y = Sigmoid(a)"),
    "bias and gelu": case("float[5,7,24] x", "a = Add(x, b); y = Gelu(a)", b=weights(24)),
    "scalar": case("float x", "y = Exp(x)"),
    "functions": case(
        "float[4,6] x",
        "a = Abs(x); b = Log(a); c = Sin(b); d = Cos(x); e = Pow(a, d); f = Mod<fmod=1>(x, a); g = Softplus(x);"
        "h = Floor(x); i = Ceil(x); j = Round(x); k = Tanh(x); l = Sqrt(a); y = Sum(c, e, f, g, h, i, j, k, l)",
    ),
    "two results": case("float[2,8,3,5] x", "y = Relu(x); z = Greater(x, y)", "float y, bool z"),
    "batch norm": case("float[2,8,3,5] x", "a = BatchNormalization(x, s, b, m, v); y = Relu(a)", **_norm(8)),
    "transpose": case("float[3,20,12] x", "y = Transpose<perm=[2,0,1]>(x)"),
    "concat": case("float[1,8,3,3] x, float[1,4,3,3] z, float[1,4,3,3] w", "y = Concat<axis=1>(x, z, w)"),
    "uneven concat": case("float[3,5] x, float[3,11] z", "y = Concat<axis=1>(x, z)"),
    "shifted slice": case("float[3,20] x", "y = Slice(x, s, e, a)", s=ints(2), e=ints(18), a=ints(1)),
    "reversal": case("float[3,8] x", "y = Slice(x, s, e, a, t)", s=ints(-1), e=ints(-99), a=ints(1), t=ints(-1)),
    "pad": case("float[1,4,5,6] x", "y = Pad(x, p)", p=ints(0, 0, 1, 1, 0, 0, 2, 1)),
    "reflection": case("float[1,4,5,6] x", 'y = Pad<mode="reflect">(x, p)', p=ints(0, 0, 1, 1, 0, 0, 2, 1)),
    "embedding": case("int64[2,5] x", "y = Gather(t, x)", t=weights(100, 24)),
    "max pool": case("float[1,8,7,9] x", "y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)"),
    "average pool": case("float[1,4,7,8] x", "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)"),
    "global pool": case("float[2,4,7,7] x", "y = GlobalAveragePool(x)"),
    "lrn": case("float[1,8,3,4] x", "y = LRN<size=5>(x)"),
    "odd softmax": case("float[5,301] x", "y = Softmax(x)"),
    "channel softmax": case("float[2,12,3,4] x", "y = Softmax<axis=1>(x)"),
    "layer norm": case(
        "float[3,264] x, float[3,264] z", "a = Add(x, z); y = LayerNormalization(a, s, b)", **_norm(264)
    ),
    "group norm": case("float[1,8,3,6] x", "y = GroupNormalization<num_groups=2>(x, s, b)", **_norm(8)),
    "total": case("float[9,260] x", "y = ReduceSumSquare<keepdims=0>(x)"),
    "column sums": case("float[11,24] x", "y = ReduceSum(x, a)", a=ints(0)),
    "matmul": case("float[2,5,7] x", "a = MatMul(x, w); y = Relu(a)", w=weights(7, 12)),
    "gemm by rows": case("float[2,40] x", "y = Gemm<transB=1>(x, w, b)", w=weights(3, 40), b=weights(3)),
    "many rows": case("float[36,9] x", "a = MatMul(x, w); y = Relu(a)", w=weights(9, 12)),
    "few rows": case("float[1,6,264] x", "a = MatMul(x, w); y = Add(a, b)", w=weights(264, 5), b=weights(5)),
    "one row": case("float[1,72] x", "y = Gemm(x, w)", w=weights(72, 12)),
    "short rows": case("float[7,24] x", "y = Softmax(x)"),
    "residual kept": case(
        "float[3,136] x, float[3,136] z",
        "s = Add(x, z); y = LayerNormalization(s, gain)",
        "float y, float s",
        gain=weights(136),
    ),
    "ragged tiles": case("float[2,36,41] x, float[2,41,36] z", "t = Transpose<perm=[0,2,1]>(x); y = Add(t, z)"),
    "depthwise": case(
        "float[1,8,5,8] x",
        "c = Conv<pads=[1,1,1,1], group=8>(x, w, b); y = Relu(c)",
        w=weights(8, 1, 3, 3),
        b=weights(8),
    ),
    "strided depthwise": case(
        "float[1,4,7,7] x", "y = Conv<pads=[2,2,2,2], strides=[2,2], group=4>(x, w)", w=weights(8, 1, 5, 5)
    ),
    "conv": case("float[1,6,5,7] x", "y = Conv<pads=[1,0,1,2], group=2>(x, w, b)", w=weights(8, 3, 3, 3), b=weights(8)),
}

_W, _B = weights(7, 12), weights(12)
_GELU = {"root": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)}
_TANH_GELU = {"three": np.float32(3), "c": np.float32(0.044715), "d": np.float32((2 / np.pi) ** 0.5), **_GELU}

ERF_GELU = case(
    "float[5,7] x",
    "p = MatMul(x, w); a = Add(p, b); d = Div(a, root); e = Erf(d); f = Add(e, one); g = Mul(half, f); y = Mul(a, g)",
    w=_W * 3,
    b=_B,
    **_GELU,
)

PRODUCTS = {
    "plain": case("float[5,7] x", "y = MatMul(x, w)", w=_W),
    **{
        f"gemm {a}{b}": case(
            f"float[{'7,5' if a else '5,7'}] x, float[{'12,7' if b else '7,12'}] z",
            f"y = Gemm<transA={a}, transB={b}, alpha=0.5>(x, z, b)",
            b=_B,
        )
        for a in (0, 1)
        for b in (0, 1)
    },
    "gemm with a matrix": case("float[5,7] x, float[5,12] z", "y = Gemm<beta=-2.0>(x, w, z)", w=_W),
    "bias, residual, relu": case(
        "float[2,5,7] x, float[2,5,12] z", "p = MatMul(x, w); a = Add(b, p); s = Add(z, a); y = Relu(s)", w=_W, b=_B
    ),
    "shared residual": case("float[2,5,7] x, float[5,12] z", "p = MatMul(x, w); y = Add(p, z)", w=_W),
    "relu": case("float[5,7] x", "p = MatMul(x, w); y = Relu(p)", w=_W),
    "batches": case("float[2,3,5,7] x, float[2,3,7,4] z", "y = MatMul(x, z)"),
    "shared left": case("float[3,12,4] x", "y = MatMul(w, x)", w=_W),
    "vector on the left": case("float[7] x", "y = MatMul(x, w)", w=_W),
    "vector on the right": case("float[3,5,12] x", "y = MatMul(x, b)", b=_B),
    "attention scores": case(
        "float[1,5,12] x, float[1,5,12] z, float[1,1,5,5] m",
        "a = Reshape(x, s); q = Transpose<perm=[0,2,1,3]>(a); b = Reshape(z, s); k = Transpose<perm=[0,2,3,1]>(b);"
        "u = Mul(q, c); p = MatMul(u, k); d = Div(p, e); y = Add(d, m)",
        s=ints(1, 5, 3, 4),
        c=np.float32(0.5),
        e=np.float32(4),
    ),
    "joined heads": case(
        "float[1,3,5,5] x, float[1,3,5,4] z",
        "p = MatMul(x, z); t = Transpose<perm=[0,2,1,3]>(p); y = Reshape(t, s)",
        s=ints(1, 5, 12),
    ),
    "gelu op": case("float[5,7] x", 'p = MatMul(x, w); y = Gelu<approximate="tanh">(p)', w=_W * 3),
    "spelled gelu": case(
        "float[5,7] x",
        "p = Gemm(x, w, b); a = Reshape(p, s); h = Mul(a, half); e = Pow(a, three); f = Mul(e, c); g = Add(a, f);"
        "i = Mul(g, d); j = Tanh(i); k = Add(j, one); y = Mul(h, k)",
        w=_W * 3,
        b=_B,
        s=ints(1, 5, 12),
        **_TANH_GELU,
    ),
}

_IMAGE, _FILTERS = "float[2,8,7,9] x", {"w": weights(16, 8, 3, 3), "b": weights(16)}
_SAME = "Conv<pads=[1,1,1,1]>"

CONVOLUTIONS = {
    "plain": case(_IMAGE, "y = Conv(x, w)", **_FILTERS),
    "bias, relu": case(_IMAGE, f"c = {_SAME}(x, w, b); y = Relu(c)", **_FILTERS),
    "relu without bias": case(_IMAGE, "c = Conv<strides=[2,1]>(x, w); y = Relu(c)", **_FILTERS),
    "residual": case(f"{_IMAGE}, float[2,16,7,9] z", f"c = {_SAME}(x, w, b); s = Add(z, c); y = Relu(s)", **_FILTERS),
    "separate bias": case(_IMAGE, "c = Conv(x, w); y = Add(c, b)", w=_FILTERS["w"], b=weights(16, 1, 1)),
    "uneven pads": case(_IMAGE, "y = Conv<pads=[0,1,2,0], dilations=[2,1]>(x, w, b)", **_FILTERS),
    "automatic pads": case(_IMAGE, 'y = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(x, w)', w=weights(8, 8, 2, 2)),
    "groups": case(_IMAGE, "y = Conv<group=2>(x, w, b)", w=weights(16, 4, 3, 3), b=_FILTERS["b"]),
    "depthwise": case(_IMAGE, "c = Conv<group=8>(x, w, b); y = Relu(c)", w=weights(8, 1, 3, 3), b=weights(8)),
    "three channels": case("float[1,3,9,9] x", "y = Conv(x, w)", w=weights(8, 3, 5, 5)),
    "one pixel out": case("float[2,8,3,3] x", "y = Conv(x, w, b)", **_FILTERS),
    "computed filters": case(f"{_IMAGE}, float[4,8,3,2] w", "y = Conv(x, w)"),
    "one axis": case(
        "float[1,8,21] x", "y = Conv<pads=[1,1], strides=[2]>(x, w, b)", w=weights(16, 8, 3), b=weights(16)
    ),
    "three axes": case("float[1,8,4,5,6] x", "y = Conv(x, w)", w=weights(8, 8, 2, 3, 3)),
}
