"""Models to shard."""

import numpy as np

from tests.support.graphs import model_of, weights


def transformer_block(batch=1, tokens=8, width=32, heads=4):
    text = f"""block (float[{batch},{tokens},{width}] x) => (float[{batch},{tokens},{width}] y) {{
        n1 = LayerNormalization(x, g1, c1)
        q0 = MatMul(n1, wq)  q1 = Add(q0, bq)  q2 = Reshape(q1, by_head)  q = Transpose <perm=[0,2,1,3]> (q2)
        k0 = MatMul(n1, wk)  k1 = Add(k0, bk)  k2 = Reshape(k1, by_head)  k = Transpose <perm=[0,2,3,1]> (k2)
        v0 = MatMul(n1, wv)  v1 = Add(v0, bv)  v2 = Reshape(v1, by_head)  v = Transpose <perm=[0,2,1,3]> (v2)
        s0 = MatMul(q, k)  s = Mul(s0, scale)  p = Softmax(s)  a0 = MatMul(p, v)
        a1 = Transpose <perm=[0,2,1,3]> (a0)  a = Reshape(a1, by_token)
        o0 = MatMul(a, wo)  o = Add(o0, bo)  r = Add(x, o)
        n2 = LayerNormalization(r, g2, c2)
        u0 = MatMul(n2, wu)  u1 = Add(u0, bu)  u = Gelu(u1)
        d0 = MatMul(u, wd)  d = Add(d0, bd)  y = Add(r, d) }}"""
    shapes = dict.fromkeys(("wq", "wk", "wv", "wo"), (width, width))
    shapes |= {"wu": (width, 4 * width), "wd": (4 * width, width), "bu": (4 * width,)}
    shapes |= dict.fromkeys(("bq", "bk", "bv", "bo", "bd", "g1", "c1", "g2", "c2"), (width,))
    return model_of(
        text,
        by_head=np.array([batch, tokens, heads, -1]),
        by_token=np.array([batch, tokens, width]),
        scale=np.float32((width // heads) ** -0.5),
        **{name: weights(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())},
    )


COLUMN_THEN_ROW = {
    **dict.fromkeys(("wq", "wk", "wv", "wu"), "S[1]"),
    **dict.fromkeys(("wo", "wd"), "S[0]"),
    **dict.fromkeys(("x", "n1", "o0", "o", "r", "n2", "d0", "d", "y"), "R"),
}
