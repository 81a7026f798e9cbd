"""Small whole models."""

import numpy as np

from tests.cuda.cases import ints
from tests.support.graphs import model_of, weights


def small_cnn(batch=2, side=12):
    """A stem with batch normalisation, two branches that a Concat joins, and a residual."""
    text = f"""cnn (float[{batch},3,{side},{side}] image) => (float[{batch},10] classes) {{
        stem = Conv<pads=[1,1,1,1]>(image, w0)
        normal = BatchNormalization(stem, gain, shift, mean, variance)
        active = Relu(normal)
        pooled = MaxPool<kernel_shape=[2,2], strides=[2,2]>(active)
        narrow = Conv(pooled, w1, b1)
        left = Relu(narrow)
        wide = Conv<pads=[1,1,1,1]>(pooled, w2, b2)
        right = Relu(wide)
        both = Concat<axis=1>(left, right)
        block = Conv(both, w3)
        joined = Add(block, pooled)
        features = Relu(joined)
        means = GlobalAveragePool(features)
        flat = Flatten(means)
        logits = Gemm<transB=1>(flat, w4, b4)
        classes = Softmax(logits)
    }}"""
    shapes = {"w0": (8, 3, 3, 3), "w1": (8, 8, 1, 1), "w2": (8, 8, 3, 3), "w3": (8, 16, 1, 1), "w4": (10, 8)}
    shapes |= {**dict.fromkeys(("gain", "shift", "mean", "b1", "b2"), (8,)), "b4": (10,)}
    return model_of(text, variance=np.abs(weights(8)) + 0.1, **_seeded(shapes))


def small_transformer(batch=2, length=8):
    """One layer with a padding mask, and a head whose width is odd."""
    text = f"""transformer (int64[{batch},{length}] tokens, int64[{batch},1,1,{length}] mask)
        => (float[{batch},{length},21] logits) {{
        x = Gather(table, tokens)
        visible = Cast<to=9>(mask)
        penalty = Where(visible, zero, lowest)
        q0 = MatMul(x, wq)
        q1 = Add(q0, bq)
        q2 = Reshape(q1, heads)
        q = Transpose<perm=[0,2,1,3]>(q2)
        k0 = MatMul(x, wk)
        k1 = Reshape(k0, heads)
        k = Transpose<perm=[0,2,3,1]>(k1)
        v0 = MatMul(x, wv)
        v1 = Add(v0, bv)
        v2 = Reshape(v1, heads)
        v = Transpose<perm=[0,2,1,3]>(v2)
        scores = MatMul(q, k)
        scaled = Div(scores, root)
        masked = Add(scaled, penalty)
        shares = Softmax(masked)
        mixed = MatMul(shares, v)
        turned = Transpose<perm=[0,2,1,3]>(mixed)
        attended = Reshape(turned, joined)
        projected = MatMul(attended, wo)
        total = Add(projected, x)
        normal = LayerNormalization(total, gain, shift)
        wide = MatMul(normal, w0)
        biased = Add(wide, b0)
        active = Gelu<approximate="tanh">(biased)
        narrow = MatMul(active, w1)
        hidden = Add(narrow, normal)
        logits = MatMul(hidden, w2)
    }}"""
    shapes = {"table": (100, 16), "w0": (16, 32), "b0": (32,), "w1": (32, 16), "w2": (16, 21)}
    shapes |= dict.fromkeys(("gain", "shift", "bq", "bv"), (16,)) | dict.fromkeys(("wq", "wk", "wv", "wo"), (16, 16))
    scalars = {"root": np.float32(8**0.5), "zero": np.float32(0), "lowest": np.finfo(np.float32).min}
    constants = _seeded(shapes)
    constants["table"] *= 10  # so that attention is far from uniform
    return model_of(text, heads=ints(0, 0, 2, 8), joined=ints(0, 0, 16), **scalars, **constants)


def _seeded(shapes):
    return {name: weights(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}


def narrow_product(bits, block, depth, zeros, bias, rows="2,5"):
    random, columns, blocks = np.random.default_rng(0), 24, -(-depth // block)
    constants = {
        "w": random.integers(0, 256, (columns, blocks, block * bits // 8), np.uint8),
        "s": random.uniform(0.01, 0.05, columns * blocks).astype(np.float32),
        **({"z": random.integers(0, 256, columns * -(-blocks * bits // 8), np.uint8)} if zeros else {}),
        **({"b": weights(columns)} if bias else {}),
    }
    operands = "x, w, s" + (", z" if zeros else ', ""' * bias) + ', "", b' * bias
    return model_of(
        f"""<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
        g (float[{rows},{depth}] x) => (float[{rows},{columns}] y) {{
            y = com.microsoft.MatMulNBits <K={depth}, N={columns}, bits={bits}, block_size={block}> ({operands}) }}""",
        **constants,
    )
