"""A region with seeded odd sizes for each family of C schedules, and the option that marks that family's schedules."""

import numpy as np

from intarsia.layout.order import channels_last
from tests.support.graphs import graph_of, weights

IMAGES = dict.fromkeys("xy", channels_last(4))


def winograd(random):
    batch, (height, width), (depth, outputs) = (
        random.integers(1, 3),
        random.integers(9, 22, 2),
        random.integers(16, 50, 2),
    )
    text = f"""g (float[{batch},{depth},{height},{width}] x) => (float[] y) {{
        c = Conv <pads={random.integers(0, 3, 4).tolist()}> (x, w, b)  y = Relu(c) }}"""
    layouts = dict.fromkeys(random.choice(["xy", "y", "x"]).item(), channels_last(4))
    return graph_of(text, w=weights(outputs, depth, 3, 3), b=weights(outputs)), layouts


def attention_of(heads, queries, keys, size):
    text = f"""g (float[1,{heads},{queries},{size}] q, float[1,{heads},{size},{keys}] k,
                  float[1,{heads},{keys},{size}] v, float[1,1,{queries},{keys}] bias) => (float[] y) {{
        s = MatMul(q, k)  scaled = Div(s, root)  masked = Add(scaled, bias)  p = Softmax(masked)
        bad = IsNaN(p)  clean = Where(bad, zero, p)  o = MatMul(clean, v)
        t = Transpose <perm=[0,2,1,3]> (o)  y = Reshape(t, flat) }}"""
    return graph_of(text, root=np.float32(size**0.5), zero=np.float32(0), flat=[1, queries, -1])


def attention(random):
    return attention_of(3, *random.integers(17, 70, 3).tolist()), {}


def prologue(random):
    (height, width), (depth, outputs) = random.integers(7, 15, 2), random.integers(17, 70, 2)
    text = f"""g (float[1,{depth},{height},{width}] x) => (float[] y) {{
        n = BatchNormalization(x, s, s, s, v)  r = Relu(n)  c = Conv(r, w)  y = Relu(c) }}"""
    return graph_of(text, w=weights(outputs, depth, 1, 1), s=weights(depth), v=np.abs(weights(depth)) + 1), IMAGES


def deep_product(random):
    rows, depth, columns = random.integers((70, 1600, 17), (90, 2400, 70))
    text = f"g (float[1,{rows},{depth}] x) => (float[] y) {{ p = MatMul(x, w)  q = Add(p, b)  y = Tanh(q) }}"
    return graph_of(text, w=weights(depth, columns), b=weights(columns)), {}


def siblings(random):
    rows, depth, columns = random.integers(33, 90, 3)
    text = f"""g (float[{rows},{depth}] x) => (float[] q, float[] k, float[] v) {{
        q = MatMul(x, wq)  p = MatMul(x, wk)  k = Transpose(p)  r = MatMul(x, wv)  v = Add(r, b) }}"""
    matrices = {f"w{name}": weights(depth, columns, seed=seed) for seed, name in enumerate("qkv")}
    return graph_of(text, b=weights(columns), **matrices), {}


def few_rows(random):
    rows, depth, columns = random.integers((1, 100, 130), (4, 200, 400))
    text = f"g (float[{rows},{depth}] x) => (float[] y) {{ y = Gemm <transB=1> (x, w, b) }}"
    return graph_of(text, w=weights(columns, depth), b=weights(columns)), {}


def first_layer(random):
    height, width, outputs = random.integers(17, 40, 3)
    text = f"g (float[1,3,{height},{width}] x) => (float[] y) {{ y = Conv <pads=[3,3,3,3], strides=[2,2]> (x, w) }}"
    return graph_of(text, w=weights(outputs, 3, 7, 7)), {"y": channels_last(4)}


def blocked(random):
    blocks, height, width, outputs = random.integers((2, 7, 7, 17), (4, 16, 16, 60))
    text = f"""g (float[1,{16 * blocks},{height},{width}] x) => (float[] y) {{
        y = Conv <pads=[1,2,1,0], strides=[2,2]> (x, w) }}"""
    return graph_of(text, w=weights(outputs, 16 * blocks, 3, 3)), IMAGES


def depthwise(random):
    channels, height, width, stride = random.integers((17, 7, 7, 1), (90, 20, 20, 3))
    text = f"""g (float[1,{channels},{height},{width}] x) => (float[] y) {{
        c = Conv <pads=[1,1,1,1], strides=[{stride},{stride}], group={channels}> (x, w, b)  y = Relu(c) }}"""
    return graph_of(text, w=weights(channels, 1, 3, 3), b=weights(channels)), IMAGES


def pools(random):
    channels, height, width, stride = random.integers((17, 7, 19, 1), (60, 12, 50, 3))
    window = f"kernel_shape=[2,3], pads=[1,2,0,1], strides=[1,{stride}]"
    text = f"""g (float[2,{channels},{height},{width}] x) => (float[] y) {{
        m = MaxPool <{window}, dilations=[2,2]> (x)  y = AveragePool <{window}, ceil_mode=1> (m) }}"""
    return graph_of(text), IMAGES


FAMILIES = {
    make.__name__: (make, option)
    for make, option in [
        (winograd, "winograd"),
        (attention, "strip"),
        (prologue, "strip"),
        (deep_product, "parts"),
        (siblings, "rows"),
        (few_rows, "rows"),
        (first_layer, "rows"),
        (blocked, "blocked"),
        (depthwise, "span"),
        (pools, "span"),
    ]
}
