"""Regions that a library call takes whole by folding, packing or merging. Tests with a card run them too."""

import numpy as np

from tests.cuda.cases import case, ints
from tests.support.graphs import weights

_NORM = {name: np.abs(weights(16, seed=seed)) + 0.5 for seed, name in enumerate(("s", "t", "m", "v"))}
_IMAGE, _BIAS = "float[2,8,5,3] x", weights(16, seed=5)


def _folded(size):
    filters = {"w": weights(16, 8, size, size), "b": _BIAS, **_NORM}
    conv = f"Conv<pads={[size // 2] * 4}>"
    return {
        f"{size}x{size}, batch norm, residual": case(
            f"{_IMAGE}, float[2,16,5,3] z",
            f"c = {conv}(x, w, b); n = BatchNormalization<epsilon=0.1>(c, s, t, m, v); a = Add(n, z); y = Relu(a)",
            **filters,
        ),
        f"{size}x{size}, batch norm, scale, shift": case(
            _IMAGE,
            f"c = {conv}(x, w); n = BatchNormalization(c, s, t, m, v); g = Mul(gain, n); y = Add(g, shift)",
            gain=weights(16, 1, 1, seed=6),
            shift=weights(1, 16, 1, 1, seed=7),
            **filters,
        ),
    }


POINTWISE = {
    **_folded(1),
    "1x1, bare": case(_IMAGE, "y = Conv(x, w)", w=weights(16, 8, 1, 1)),
    "1x1, odd width": case(_IMAGE, "c = Conv(x, w, b); y = Relu(c)", w=weights(5, 8, 1, 1), b=weights(5)),
}
FOLDED = {
    **_folded(3),
    **_folded(1),
    "scalar factor": case(_IMAGE, "c = Conv(x, w, b); y = Mul(c, f)", w=weights(16, 8, 3, 3), b=_BIAS, f=np.float32(3)),
    "computed bias": case(f"{_IMAGE}, float[1,16,1,1] b", "c = Conv(x, w); y = Add(c, b)", w=weights(16, 8, 3, 3)),
}


def _first_layer(image, filters):
    body = "h = Cast<to=10>(x); c = Conv(h, w, b); y = Relu(c)"
    return case(
        f"float{image} x", body, "float16 y", w=weights(*filters).astype(np.float16), b=_BIAS.astype(np.float16)
    )


PADDED = {
    "three channels": _first_layer([2, 3, 9, 7], (16, 3, 3, 3)),
    "one channel, one axis": _first_layer([3, 1, 21], (16, 1, 5)),
    "five channels": _first_layer([1, 5, 33, 4], (16, 5, 1, 1)),
}

_QKV = {name: weights(8, 16, seed=seed) for seed, name in enumerate(("wq", "wk", "wv"))}
PACKED = {
    "siblings, one without bias": case(
        "float[2,5,8] x",
        "p = MatMul(x, wq); k = MatMul(x, wk); r = MatMul(x, wv); v = Add(bv, r); q = Add(p, bq)",
        "float q, float k, float v",
        bq=_BIAS,
        bv=weights(16),
        **_QKV,
    ),
    "sibling gemms": case(
        "float[5,8] x",
        "q = Gemm(x, wq, b); k = Gemm<transB=1>(x, wk)",
        "float q, float k",
        wq=_QKV["wq"],
        wk=weights(16, 8),
        b=_BIAS,
    ),
    "odd width": case("float[1,5,8] x", "p = MatMul(x, w); y = Add(p, b)", w=weights(8, 13), b=weights(13)),
    "stored by column": case("float[5,8] x", "y = Gemm<transB=1>(x, w, b)", w=weights(16, 8), b=_BIAS),
}

_HEADS = "Transpose<perm=[0,2,1,3]>"
_SHAPES = {"heads": ints(2, -1, 2, 16), "joined": ints(2, -1, 32), "half": np.float32(0.5)}
_JOIN = f"o = MatMul(p, v); t = {_HEADS}(o); y = Reshape(t, joined)"
_SPLIT = "; ".join(f"{n}1 = Reshape({n}0, heads); {n} = {_HEADS}({n}1)" for n in "qkv")
_INPUTS = "float[2,8,32] q0, float[2,24,32] k0, float[2,24,32] v0"

ATTENTIONS = {
    "as PyTorch exports it": case(
        f"{_INPUTS}, float[2,1,8,24] mask",
        f"{_SPLIT}; k2 = Reshape(k, flat); k3 = Transpose<perm=[0,2,1]>(k2); k4 = Reshape(k3, turned);"
        "a = Mul(q, half); b = Mul(k4, half); s = MatMul(a, b); m = Add(s, mask); w = Softmax(m);"
        f"n = IsNaN(w); p = Where(n, zero, w); {_JOIN}",
        flat=ints(-1, 24, 16),
        turned=ints(2, 2, 16, 24),
        zero=np.float32(0),
        **_SHAPES,
    ),
    "one mask row for all queries": case(
        f"{_INPUTS}, float[2,1,1,24] mask",
        f"{_SPLIT}; b = Transpose<perm=[0,1,3,2]>(k); s = MatMul(q, b); d = Div(s, four); m = Add(mask, d);"
        f"p = Softmax<axis=3>(m); {_JOIN}",
        four=np.float32(4),
        **_SHAPES,
    ),
    "packed, with a constant mask": case(
        "float[2,8,96] x",
        f"q0, k0, v0 = Split<axis=2, num_outputs=3>(x); {_SPLIT}; b = Transpose<perm=[0,1,3,2]>(k); s = MatMul(q, b);"
        f"d = Mul(s, half); m = Add(d, causal); p = Softmax(m); {_JOIN}",
        causal=np.triu(np.full((8, 8), -np.inf, np.float32), 1),
        **_SHAPES,
    ),
    "three axes, scaled early": case(
        "float[3,5,8] x, float[3,7,8] k, float[3,7,16] v",
        "q = Mul(x, half); b = Transpose<perm=[0,2,1]>(k); s = MatMul(q, b); p = Softmax(s); y = MatMul(p, v)",
        half=np.float32(0.5),
    ),
}
