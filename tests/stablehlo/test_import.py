"""Lowered modules give JAX's own answers, in the forms that kernels handle well."""

from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest
from jax import lax

from intarsia import BadInputError
from intarsia.frontend.importer import specialize
from intarsia.frontend.source import source_of
from intarsia.frontend.stablehlo.files import is_stablehlo
from intarsia.frontend.stablehlo.importer import import_module
from intarsia.graph.export import widen
from intarsia.graph.session import evaluate
from intarsia.graph.types import widen_array
from tests.layout.models import model_of
from tests.stablehlo.modules import BLOCK_INPUTS, NAMES, SAMPLES, layer_norm, normal, stored, transformer_block


def graph_of(content):
    model = import_module(content)
    onnx.checker.check_model(model)
    return specialize(source_of(model, {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer}).graph)


def text_of(function, *arguments):
    return jax.jit(function, keep_unused=True).lower(*arguments).as_text().encode()


def check(graph, arguments, expected, tolerance=2e-5):
    got = evaluate(widen(graph), {str(at): widen_array(np.asarray(each)) for at, each in enumerate(arguments)})
    assert len(graph.outputs) == len(expected)
    for at, wanted in enumerate(map(np.asarray, expected)):
        assert (graph.types[f"out:{at}"].dtype, got[f"out:{at}"].shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_allclose(got[f"out:{at}"], widen_array(wanted), tolerance, tolerance, err_msg=f"result {at}")


def ops(graph):
    return Counter(node.op for node in graph.nodes)


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("mlp", {"MatMul": 3, "Add": 3, "Relu": 1, "Tanh": 1, "Softmax": 1}),
        ("attention", {"MatMul": 6, "Reshape": 4, "Transpose": 4, "Div": 1, "Where": 1, "Softmax": 1}),
        (
            "convnet",  # one Transpose for the image and one for each kernel
            {"Transpose": 4, "Conv": 3, "Reshape": 4, "Add": 4, "Relu": 2, "MaxPool": 2, "Mul": 1}
            | {"IsNaN": 1, "Equal": 3, "Where": 4}  # with the second pool, these carry NaNs through the first
            | {"ReduceMean": 1, "MatMul": 1},
        ),
        ("sharded_mlp", {"MatMul": 2, "Add": 2, "Relu": 1, "Identity": 1}),
    ],
)
def test_samples(name, counts):
    inputs, outputs = stored(name)
    graph = graph_of((SAMPLES / f"{name}.mlir").read_bytes())
    check(graph, [inputs[name] for name in graph.inputs], list(outputs.values()))
    assert ops(graph) == counts


def test_a_transformer_block_as_text_and_as_bytecode():
    exported = jax.export.export(jax.jit(transformer_block))(*BLOCK_INPUTS)
    expected = [jax.jit(transformer_block)(*BLOCK_INPUTS)]
    for content in (
        exported.mlir_module_serialized,
        exported.mlir_module().encode(),
        text_of(transformer_block, *BLOCK_INPUTS),
    ):
        graph = graph_of(content)
        check(graph, BLOCK_INPUTS, expected)
        assert [ops(graph)[op] for op in ("LayerNormalization", "Softmax", "MatMul", "Expand")] == [2, 1, 6, 0]
    assert ops(graph)["Gelu"] == 1


def arithmetic(x, y, i, j):
    unary = [
        jnp.abs,
        jnp.ceil,
        jnp.cos,
        jnp.floor,
        jnp.round,
        lax.round,
        jnp.sign,
        jnp.sin,
        jnp.tanh,
        jnp.cbrt,
        jnp.atan,
    ]
    unary += [jnp.expm1, jax.nn.softplus, jax.nn.silu, jax.nn.gelu, jax.nn.elu, jax.nn.relu6, lax.erf, lax.erfc]
    return [
        *(each(x) for each in unary),
        *(jnp.log1p(x * 1e-8) * 1e8, jnp.expm1(x * 1e-8) * 1e8, jnp.abs(x) ** y, x % y, lax.clamp(-0.5, x, y + 9)),
        *(jnp.isfinite(1 / jnp.floor(x)), jnp.where(x > y, x < 0, y <= 0) ^ (x != y), (x > 0) > (y > 0), x.astype(int)),
        *(i // j, i % j, lax.rem(i, j), i & j, ~i | j, jnp.maximum(i, 0), x, x, jnp.float32(2), jnp.ones((2, 3))),
    ]


def movement(x, i):
    return [
        *(x[::-1, 1::2], jnp.concatenate([x, x * 2], 1), lax.pad(x, 7.0, [(1, -1, 2), (-1, 2, 1), (0, 0, 0)])),
        *(lax.broadcast_in_dim(x[0], (5, 2, 4), (2, 0)), jnp.broadcast_to(x[0, 0], (3, 5)).T, x[:0] + 1),
        *(x[i], x[:, i], x[i, :, i], jnp.take(x, i, 2, mode="clip"), x[:1][i], x[i[0, 0]]),
        jnp.take_along_axis(x[:2, :3, 0], i % 3, 1),
        lax.dynamic_slice(x, (i[0, 0], i[0, 2], 1), (2, 2, 3)),
        lax.dynamic_update_slice(x, -x[:2, :, :2], (i[0, 2], 0, i[0, 0])),
        jax.nn.one_hot(i, 4) + np.arange(4.0) + jnp.where(np.array([True, False, True, True]), 1, 0),
    ]


def reductions(x):
    def window(start, op, *geometry):
        return lax.reduce_window(x, start, op, *geometry)

    return [
        *(
            x.sum((0, 2)),
            x.prod(1),
            x.min(),
            x.mean(1),
            x.std(-1),
            (x > 0).any(0),
            (x > -1).all(2),
            x.max(0, initial=1),
        ),
        *(x.argmax(1), x.argmin(2), x.cumsum(1), lax.cumsum(x, 2, reverse=True), lax.cummax(x, 0)),
        *(jax.nn.softmax(x, 1), jax.nn.softmax(x, (1, 2)), jax.nn.log_softmax(x), layer_norm(x, x[0], x[0, 0])),
        layer_norm(x, x[0, 0], x[0, 1]) * x[0, 2] + x[0, 3],
        window(0.0, lax.add, (1, 2, 3), (1, 2, 1), "SAME") / 6,
        window(np.inf, lax.min, (2, 2, 2), (1, 1, 2), "VALID"),
        window(-np.inf, lax.max, (1, 2, 1), (1, 1, 1), [(0, 0), (1, -1), (0, 0)], (1, 2, 1), (1, 2, 1)),
    ]


def products(image, kernel):
    def conv(x, w, *geometry, **more):
        return lax.conv_general_dilated(x, w, *geometry, dimension_numbers=("NHWC", "HWIO", "NHWC"), **more)

    plain = conv(image, kernel, (1, 1), "SAME")
    return [
        *(jnp.concatenate([jax.nn.silu(plain), plain * plain.mean((1, 2), keepdims=True)], -1), plain + image),
        *(jax.nn.softmax(plain), layer_norm(plain, kernel[0, 0, 0], kernel[0, 0, 1])),
        conv(image, kernel[:, :, :2], (2, 1), [(-1, 2), (0, 1)], (1, 1), (2, 1), feature_group_count=2),
        lax.conv_transpose(image, kernel, (2, 2), "SAME"),
        lax.conv(image[0], kernel[0, :, :, :].repeat(2, 1)[:, :5], (1,), "VALID"),
        *(jnp.einsum("bhwc,ijcd->dbjhwi", image, kernel), jnp.einsum("bhwc,bhvc->hbwv", image, image)),
        *(image[0, 0, 0] @ kernel[0, 0], image[0, 0, 0] @ image[0, 0, 1], jnp.tensordot(kernel, kernel, 0)[0, 0]),
    ]


INDICES = np.array([[1, -1, 9], [0, 2, 1]], np.int32)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (arithmetic, [*normal((2, 3), (2, 3), scale=2), INDICES - 4, INDICES * 2 - 1]),
        (movement, [*normal((3, 4, 5)), INDICES]),
        (reductions, normal((3, 4, 5))),
        (products, normal((2, 5, 5, 4), (3, 2, 4, 4))),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_ops_give_jaxs_answers(function, arguments):
    check(graph_of(text_of(function, *arguments)), arguments, jax.jit(function)(*arguments))


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_half_precision_constants(dtype):
    x, large, small = (each.astype(dtype) for each in normal((2, 16), (16, 8), 8))
    small[0] = -np.inf

    def function(x):
        return [jnp.dot(x, large, preferred_element_type=jnp.float32), jnp.maximum(x[:, :8], small) * 0.5]

    check(graph_of(text_of(function, x)), [x], jax.jit(function)(x), 2e-2)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16, np.uint32])
def test_small_and_unsigned_integers_wrap_as_in_jax(dtype):
    def function(x):
        reduced = (x.sum(0), x.sum(0, dtype=dtype), x.prod(0), x.max(0), x.argmax(0), x.cumsum(0))
        return (*reduced, -x, x @ x.T, jnp.pad(x, 1), jnp.clip(x, 2, 50), jnp.where(x > 30, x, x + x), x // 3)

    x = (np.arange(12).reshape(3, 4) * 19).astype(dtype)
    check(graph_of(text_of(function, x)), [x], jax.jit(function)(x), tolerance=0)


def test_every_unsupported_op_is_named():
    def function(x):
        return x.at[jnp.array([1, 2])].add(1), jnp.fft.fft(x).real

    with pytest.raises(BadInputError, match=r"stablehlo\.scatter \(at %\d+\), .*complex.*\.fft"):
        import_module(text_of(function, *normal(4)))


def function(name, body, kind="tensor<2xf32>"):
    return f"func.func @{name}(%x: {kind}) -> {kind} {{ {body}\n return %y : {kind} }}\n"


def calls(name, result="%y"):
    return f"{result} = call @{name}(%x) : (tensor<2xf32>) -> tensor<2xf32>\n"


NEGATE = "%y = stablehlo.negate %x : tensor<2xf32>"
DOUBLING = "".join(function(f"f{n}", calls(f"f{n + 1}", "%z") + calls(f"f{n + 1}")) for n in range(40))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ((SAMPLES / "mlp.mlir").read_text()[:900], "not a valid StableHLO module"),
        ("ML\xefR\x01 cut short", "not a valid StableHLO module"),
        ("module { \xff }", "not a valid StableHLO module"),
        (function("other", NEGATE), "no function @main"),
        (function("main", calls("main")), "recursive"),
        (function("main", calls("f0")) + DOUBLING + function("f40", NEGATE), "more than 200000 ops"),
        (function("main", NEGATE.replace("2x", "?x"), "tensor<?xf32>"), "argument 0 .* fixed shapes"),
        (
            function("main", "%y = stablehlo.custom_call @mine(%x) : (tensor<2xf32>) -> tensor<2xf32>"),
            "custom_call @mine",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_bad_modules(content, message):
    with pytest.raises(BadInputError, match=message):
        import_module(content.encode("latin-1"))


def test_a_module_is_known_by_its_content_however_it_was_saved(tmp_path):
    clean, path = (SAMPLES / "mlp.mlir").read_bytes(), tmp_path / "model.onnx"
    path.write_bytes(b"\xef\xbb\xbf\r\n// saved on Windows\r\n" + clean.replace(b"\n", b"\r\n"))
    assert is_stablehlo(path) and all(is_stablehlo(SAMPLES / f"{name}.mlir") for name in NAMES)
    assert import_module(path.read_bytes()) == import_module(clean)
    onnx.save(model_of("(float[2] x) => (float[2] y) { y = Neg(x) }"), path)
    assert not is_stablehlo(path)
