"""Two small whole models."""

import numpy as np

from tests.cuda.cases import ints
from tests.support.graphs import model_of, weights


def small_cnn():
    text = """cnn (float[2,3,12,12] image) => (float[2,10] classes) {
        stem = Conv<pads=[1,1,1,1]>(image, w0, b0)
        active = Relu(stem)
        pooled = MaxPool<kernel_shape=[2,2], strides=[2,2]>(active)
        block = Conv<pads=[1,1,1,1]>(pooled, w1, b1)
        joined = Add(block, pooled)
        features = Relu(joined)
        means = GlobalAveragePool(features)
        flat = Flatten(means)
        logits = Gemm<transB=1>(flat, w2, b2)
        classes = Softmax(logits)
    }"""
    shapes = {"w0": (8, 3, 3, 3), "b0": (8,), "w1": (8, 8, 3, 3), "b1": (8,), "w2": (10, 8), "b2": (10,)}
    return model_of(text, **_seeded(shapes))


def small_transformer():
    text = """transformer (int64[1,6] tokens) => (float[1,6,16] hidden) {
        x = Gather(table, tokens)
        q0 = MatMul(x, wq)
        q1 = Reshape(q0, heads)
        q = Transpose<perm=[0,2,1,3]>(q1)
        k0 = MatMul(x, wk)
        k1 = Reshape(k0, heads)
        k = Transpose<perm=[0,2,3,1]>(k1)
        v0 = MatMul(x, wv)
        v1 = Reshape(v0, heads)
        v = Transpose<perm=[0,2,1,3]>(v1)
        scores = MatMul(q, k)
        scaled = Div(scores, root)
        shares = Softmax(scaled)
        mixed = MatMul(shares, v)
        turned = Transpose<perm=[0,2,1,3]>(mixed)
        attended = Reshape(turned, joined)
        total = Add(attended, x)
        normal = LayerNormalization(total, gain, shift)
        wide = MatMul(normal, w0)
        biased = Add(wide, b0)
        active = Gelu<approximate="tanh">(biased)
        narrow = MatMul(active, w1)
        hidden = Add(narrow, normal)
    }"""
    shapes = {"table": (100, 16), "gain": (16,), "shift": (16,), "w0": (16, 32), "b0": (32,), "w1": (32, 16)}
    shapes |= dict.fromkeys(("wq", "wk", "wv"), (16, 16))
    return model_of(text, heads=ints(1, 6, 2, 8), joined=ints(1, 6, 16), root=np.float32(8**0.5), **_seeded(shapes))


def _seeded(shapes):
    return {name: weights(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}
