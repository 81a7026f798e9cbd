"""Ops and fusions on edge values. The formulas of a suite share their inputs, and compile as one graph."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import ml_dtypes
import numpy as np
import onnx
from scipy.special import softmax

from intarsia.graph.ir import Graph, is_float
from intarsia.graph.session import evaluate
from tests.edges import values
from tests.support.graphs import graph_of, weights

_TOLERANCES = {"float64": 1e-12, "float32": 2e-5, "float16": 2e-3, "bfloat16": 1.6e-2}


@dataclass(frozen=True)
class Formula:
    """Statements whose last one gives the result. Each value of it has the tolerance of its own size plus `size`."""

    text: str
    size: float | str = 0  # "terms" is the result when every operand is made positive, which bounds a sum's error
    exact: Callable | None = None  # the true result from the inputs, accepted too where the reference itself strays


def terms(*texts):
    return [Formula(text, "terms") for text in texts]


def of_size_one(*texts):
    return [Formula(text, 1) for text in texts]


@dataclass(frozen=True)
class Suite:
    graph: Graph
    feeds: dict
    formulas: dict  # by the name of the output

    def only(self, outputs):
        graph = replace(self.graph, outputs=tuple(outputs)).without_dead_nodes()
        region = replace(graph.extract(range(len(graph.nodes))), outputs=tuple(outputs))
        return Suite(region, {name: self.feeds[name] for name in region.inputs}, {n: self.formulas[n] for n in outputs})

    @cached_property
    def expected(self):
        return evaluate(self.graph, self.feeds)

    @cached_property
    def _term_sizes(self):
        def positive(arrays):
            return {name: np.abs(array) if is_float(array.dtype) else array for name, array in arrays.items()}

        return evaluate(replace(self.graph, constants=positive(self.graph.constants)), positive(self.feeds))

    def errors(self, results):
        """A line for each formula that has a wrong value."""
        found = []
        for name, formula in self.formulas.items():
            result, answers = results[name], [self.expected[name]]
            assert (result.shape, result.dtype) == (answers[0].shape, self.graph.types[name].dtype), formula.text
            size = self._term_sizes[name] if formula.size == "terms" else formula.size
            with np.errstate(all="ignore"):
                answers += [formula.exact(**self.feeds)] if formula.exact else []
                wrong = ~np.any([is_near(result, answer, size) for answer in answers], axis=0)
            if wrong.any():
                place = tuple(np.argwhere(wrong)[0].tolist())
                fed = {n: str(x[place]) for n, x in self.only([name]).feeds.items() if x.shape == result.shape}
                found.append(f"{formula.text}: {result[place]!s} for {answers[0][place]!s} at {place}, from {fed}")
        return found


def is_near(result, answer, size=0):
    answer = np.asarray(answer).astype(result.dtype)
    if not is_float(result.dtype):
        return np.abs(result.astype(int) - answer) <= size if size else result == answer
    floor = 4 * float(ml_dtypes.finfo(result.dtype).smallest_subnormal)
    tolerance, result, answer = _TOLERANCES[result.dtype.name], result.astype(float), answer.astype(float)
    allowed = tolerance * (np.abs(answer) + np.nan_to_num(np.abs(size), posinf=0)) + floor
    close = np.isfinite(answer) & (np.abs(result - answer) <= allowed)
    return close | (result == answer) | (np.isnan(result) & np.isnan(answer))


def suite_of(feeds, formulas, **constants):
    statements, by_output = [], {}
    for number, formula in enumerate(item if isinstance(item, Formula) else Formula(item) for item in formulas):
        *steps, last = formula.text.split("; ")
        text = " ".join([*steps, last if " = " in last else f"y = {last}"])
        own = "|".join(name for names in re.findall(r"([\w,]+) = ", text) for name in names.split(","))
        statements.append(re.sub(rf"\b({own})\b", rf"\1_{number}", text))
        by_output[f"y_{number}"] = formula
    inputs = ", ".join(f"{_type_name(x.dtype)}{list(x.shape)} {name}" for name, x in feeds.items())
    header = '<ir_version: 11, opset_import: ["" : 23, "com.microsoft" : 1]>'
    graph = graph_of(f"{header} g ({inputs}) => ({', '.join(by_output)}) {{ {' '.join(statements)} }}", **constants)
    return Suite(graph, feeds, by_output).only(by_output)


def _type_name(dtype):
    return onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(dtype)).lower()


def unary(ops):
    return [f"{op}(x)" for op in ops.split()]


def binary(ops):
    return [f"{op}(x, z)" for op in ops.split()]


def floats(dtype, random):
    x, z = values.pairs(dtype, random)
    formulas = [
        *unary("Abs Neg Sign Relu Floor Ceil Round Sqrt Reciprocal Exp Log Sin Cos IsNaN IsInf Identity Dropout"),
        *binary("Add Sub Mul Div Pow Mod<fmod=1> Max Min Equal Less LessOrEqual Greater GreaterOrEqual"),
        "Clip(x, zero, six)",
        "Cast<to=9>(x)",
        "c = Less(x, z); Where(c, z, x)",
        Formula("Tanh(x)", exact=lambda x, **_: np.tanh(x.astype(float))),
        Formula("Sigmoid(x)", exact=lambda x, **_: np.exp(-np.logaddexp(0, -x.astype(float)))),
    ]
    if dtype != "float64":  # in which the reference has none of these
        formulas += [
            *unary("Erf Softplus Softsign LeakyRelu"),
            *binary("PRelu"),
            "PRelu(x, two)",
            Formula("Mish(x)", 1e-35),
        ]
        formulas += of_size_one(*unary('Elu Selu HardSigmoid HardSwish Gelu Gelu<approximate="tanh">'))
    if dtype == "float32":
        formulas += [*unary("Cast<to=10> Cast<to=11> Cast<to=16>"), "CastLike(x, z)", "Pow(x, two)"]
        formulas += ["Sum(x, z, six)", "Mean(x, z)"]
    constants = {name: np.array(value, dtype) for name, value in {"zero": 0, "two": 2, "six": 6}.items()}
    return suite_of({"x": x, "z": z}, formulas, **constants)


def pointwise_fusions(random):
    x, z = values.pairs("float32", random)
    formulas = [
        "p = Mul(x, x); q = Mul(z, z); d = Sub(p, q); Sqrt(d)",
        "p = Mul(x, scale); q = Mul(z, scale); Sub(p, q)",
        "p = Mul(x, z); n = Neg(p); q = Mul(z, x); Add(n, q)",
        "p = LeakyRelu(x); q = LeakyRelu(z); Sub(p, q)",
        "s = Add(x, z); Relu(s)",
        "e = Exp(x); Log(e)",
        "s = Softplus(x); Sqrt(s)",
        Formula("s = Sigmoid(x); Mul(x, s)", 1),
        Formula("d = Div(x, root); e = Erf(d); a = Add(e, one); h = Mul(x, half); Mul(h, a)", 1),
    ]
    constants = {"scale": 1 / 1.3, "root": 2**0.5, "one": 1, "half": 0.5}
    return suite_of({"x": x, "z": z}, formulas, **{name: np.float32(value) for name, value in constants.items()})


def integers(dtype, random):
    x, z = values.pairs(dtype, random)
    signed = x.dtype.kind == "i"
    divisor = np.where(z == 0, z.dtype.type(3), z)
    formulas = [*binary("Add Sub Mul Equal Less GreaterOrEqual"), "Div(x, d)", "Mod(x, d)", "Mod<fmod=1>(x, d)"]
    formulas += unary("Abs Sign Cast<to=1> Cast<to=3> Cast<to=7> Cast<to=9>" + " Neg" * signed)
    formulas += [*binary("BitwiseAnd BitwiseOr BitwiseXor"), *unary("BitwiseNot")]
    if not signed and x.itemsize != 2:
        formulas += [f's = Mod(z, width); BitShift<direction="{way}">(x, s)' for way in ("LEFT", "RIGHT")]
    if x.itemsize != 2:  # here and below, the reference lacks the other types
        formulas += [*binary("Max Min"), "Clip(x, low, high)"]
    feeds = {"x": x, "z": z, "d": divisor}
    if dtype in ("int32", "int64"):
        feeds["rows"] = values.integer_rows(dtype, 37, random)
        feeds["small"] = np.full((2, 100), 16000001, dtype)
        formulas += ["ReduceMax(rows, last)", "ReduceMin(rows, last)", "ReduceSum(small, last)", "MatMul(rows, w)"]
    constants = {"low": np.array(2, dtype), "high": np.array(100, dtype), "w": np.ones((37, 3), dtype)}
    return suite_of(feeds, formulas, last=[1], width=np.array(8 * x.itemsize, dtype), **constants)


def booleans(random):
    x, z = values.pairs("bool", random)
    return suite_of({"x": x, "z": z}, [*binary("And Or Xor Equal"), *unary("Not Cast<to=1> Identity")])


def movement(dtype, random):
    feeds = {"x": np.resize(values.scalars(dtype, random), (1, 4, 4, 6)), "ids": np.array([[0, 3, -1, -4]])}
    feeds["each"] = random.integers(-4, 4, (1, 4, 4, 6))
    formulas = [
        *unary("Identity Flatten Transpose<perm=[0,3,1,2]> Trilu"),
        "Reshape(x, shape)",
        "Squeeze(x, first)",
        "Unsqueeze(x, first)",
        "Expand(x, repeats)",
        "Tile(x, repeats)",
        "Concat<axis=1>(x, x)",
        "rest,y = Split<axis=3, num_outputs=2>(x)",
        "Slice(x, second, ends, second)",
        "Pad(x, pads)",
        'Pad<mode="reflect">(x, pads)',
        "Gather<axis=1>(x, ids)",
        "GatherElements<axis=2>(x, each)",
        "GatherND(x, ids)",
    ]
    formulas += unary("DepthToSpace<blocksize=2> SpaceToDepth<blocksize=2>") * (dtype == "float32")
    constants = {"shape": [8, 12], "first": [0], "second": [1], "ends": [3], "repeats": [2, 1, 1, 1]}
    return suite_of(feeds, formulas, pads=[0, 0, 1, 2, 0, 0, 2, 1], **constants)


def softmaxes(length, axis, random):
    x = np.moveaxis(values.score_rows(length, random), 1, axis).copy()
    scale = np.float32(1 / 1.3)

    def exact(scores):  # without AVX-512, the reference flushes a subnormal result to 0
        return lambda x: softmax(scores(x).astype(float), axis)

    formulas = [
        Formula(f"Softmax<axis={axis}>(x)", exact=exact(lambda x: x)),
        Formula(f"LogSoftmax<axis={axis}>(x)", 0.1),
        Formula("ReduceLogSumExp(x, axes)", 1),
        Formula(f"t = Mul(x, scale); Softmax<axis={axis}>(t)", exact=exact(lambda x: x * scale)),
        Formula(f"t = Mul(x, scale); LogSoftmax<axis={axis}>(t)", 0.1),
        Formula(f"t = Mul(x, scale); u = Add(t, x); Softmax<axis={axis}>(u)", exact=exact(lambda x: x * scale + x)),
        "t = Mul(x, scale); m = ReduceMax(t, axes); d = Sub(t, m); e = Exp(d); s = ReduceSum(e, axes); Div(e, s)",
    ]
    return suite_of({"x": x}, formulas, axes=[axis], scale=scale)


def reductions(length, axis, random):
    x = np.moveaxis(values.feature_rows(length, random), 1, axis).copy()
    formulas = [
        *terms("ReduceSum(x, axes)", "ReduceMean(x, axes)", "ReduceL1(x, axes)", "ReduceL2(x, axes)"),
        Formula("ReduceSumSquare(x, axes)", 1e-38),
        Formula("a = Abs(x); ReduceLogSum(a, axes)", 1),
        "s = Sign(x); ReduceProd(s, axes)",
        # The reference keeps or drops a NaN, depending on its place in the row.
        Formula("ReduceMax(x, axes)", exact=lambda x: x.max(axis, keepdims=True)),
        Formula("ReduceMin(x, axes)", exact=lambda x: x.min(axis, keepdims=True)),
    ]
    return suite_of({"x": x}, formulas, axes=[axis])


def standardized(x, axes=-1):
    centred = x.astype(float) - x.astype(float).mean(axes, keepdims=True)
    return centred / np.sqrt((centred**2).mean(axes, keepdims=True) + 1e-5)


def normalizations(length, random):
    x = values.feature_rows(length, random)[None]
    scale = np.float32(1 / 1.3)
    spelled_out = "m = ReduceMean(x, last); d = Sub(x, m); q = Pow(d, two); v = ReduceMean(q, last); e = Add(v, eps)"
    formulas = [
        *of_size_one("LayerNormalization(x, ones, shift)", "RMSNormalization(x, ones)"),
        *of_size_one("t = Mul(x, scale); LayerNormalization(t, ones)"),
        *of_size_one("t = Add(x, z); LayerNormalization(t, ones, shift)"),
        # The reference's own mean of a constant row is inexact in these.
        Formula(f"{spelled_out}; r = Sqrt(e); n = Div(d, r); Mul(n, ones)", 1, lambda x, **_: standardized(x)),
        Formula("InstanceNormalization(x, gain, bias)", 1, lambda x, **_: standardized(x)),
        Formula(f"GroupNormalization<num_groups={len(x[0])}>(x, gain, bias)", 1, lambda x, **_: standardized(x)),
        Formula("BatchNormalization(x, gain, bias, gain, gain)", 1),
    ]
    constants = {"ones": np.ones(length), "shift": weights(length), "gain": np.ones(len(x[0])), "two": 2, "eps": 1e-5}
    constants = {name: np.float32(value) for name, value in (constants | {"bias": np.zeros(len(x[0]))}).items()}
    return suite_of({"x": x, "z": x * 2}, formulas, last=[-1], scale=scale, **constants)


def window_maximum(x, **_):
    return np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))[:, :, ::2, ::2].max((-2, -1))


def images(random):
    x = values.image((1, 16, 13, 15), random)
    padded = "<pads=[1,1,1,1]>"
    formulas = [
        *terms(f"Conv{padded}(x, w)", "Conv(x, point)", "Conv<group=16>(x, own)", "GlobalAveragePool(x)"),
        *terms(f"c = Conv{padded}(x, w, b); Relu(c)", "c = Conv(x, point); s = Add(c, x); Relu(s)"),
        *terms("c = Conv(x, point); n = BatchNormalization(c, v, b, zeros, v); Relu(n)"),
        *terms("AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)"),
        Formula("c = Conv(x, point); Clip(c, zero, six)", 10),
        Formula("c = Conv(x, point); HardSwish(c)", 10),
        # The reference keeps or drops a NaN, depending on its place in the window.
        Formula("MaxPool<kernel_shape=[3,3], strides=[2,2]>(x)", exact=window_maximum),
        Formula("GlobalMaxPool(x)", exact=lambda x, **_: x.max((2, 3), keepdims=True)),
        "LRN<size=3>(plain)",
    ]
    filters = {"w": weights(16, 16, 3, 3), "point": weights(16, 16, 1, 1), "own": weights(16, 1, 3, 3)}
    vectors = {"b": weights(16), "v": np.abs(weights(16)) + 1, "zeros": np.zeros(16, np.float32)}
    feeds = {"x": x, "plain": np.where(np.abs(x) < 10, x, 0)}
    return suite_of(feeds, formulas, zero=np.float32(0), six=np.float32(6), **filters, **vectors)


def resampling(random):
    x, rows = values.image((1, 16, 7, 9), random), values.feature_rows(77, random)
    formulas = [
        *terms("ConvTranspose<strides=[2,2]>(x, w2, b)", "ConvTranspose<strides=[2,3], pads=[1,1,0,1]>(x, w3)"),
        *('Resize(x, "", twice)', 'Resize(x, "", uneven)', *terms('Resize<mode="linear">(plain, "", uneven)')),
        *terms('Einsum<equation="nchw,cdij->ndhwi">(x, w2)', "CumSum(rows, last)", "CumSum<reverse=1>(rows, last)"),
        # The reference finds or misses a NaN, depending on its place in the row.
        Formula("ArgMax<axis=1>(rows)", exact=lambda rows, **_: rows.argmax(1, keepdims=True)),
        Formula("ArgMin(rows)", exact=lambda rows, **_: rows.argmin(0, keepdims=True)),
    ]
    filters = {"w2": weights(16, 5, 2, 2), "w3": weights(16, 5, 3, 2), "b": weights(5)}
    scales = {"twice": np.float32([1, 1, 2, 2]), "uneven": np.float32([1, 1, 1.5, 0.75])}
    return suite_of(
        {"x": x, "plain": np.where(np.abs(x) < 1e9, x, 0), "rows": rows}, formulas, last=1, **filters, **scales
    )


def sequential(random):
    """The recurrent layers' gates saturate on the large inputs."""
    x = np.resize(values.scalars("float32", random), (6, 9))
    steps = random.standard_normal((6, 3, 9), np.float32) * np.float32([[0], [1], [30]])
    formulas = [
        "ScatterND(x, rows, updates)",
        'ScatterElements<reduction="add">(x, each, updates)',
        *(Formula(f"{op}<hidden_size=9>(steps, w{op}, w{op})", 10) for op in ("RNN", "GRU", "LSTM")),
    ]
    matrices = {f"w{op}": weights(1, gates * 9, 9) for op, gates in {"RNN": 1, "GRU": 3, "LSTM": 4}.items()}
    feeds = {"x": x, "steps": steps, "updates": x[2:5], "rows": np.array([[-6], [5], [1]])}
    return suite_of(feeds | {"each": random.integers(-6, 6, (3, 9))}, formulas, **matrices)


def products(random):
    feeds = {"x": values.matrix((9, 37), random), "z": values.matrix((21, 37), random).T.copy()}
    formulas = [
        *terms("MatMul(x, w)", "MatMul(x, z)", "Gemm<alpha=0.3, beta=0.7>(x, w, b)"),
        *terms("p = MatMul(x, w); s = Add(p, b); Relu(s)", "p = MatMul(x, w); Mul(p, scale)"),
        *of_size_one("p = MatMul(x, w); s = Add(p, b); Gelu(s)", "p = MatMul(x, w); Tanh(p)"),
        *of_size_one("p = MatMul(x, level); LayerNormalization(p, b, b)"),
    ]
    level = np.repeat(weights(37, 1) * 1000, 21, axis=1)  # every row of its product is constant
    return suite_of(feeds, formulas, w=weights(37, 21), b=weights(21), level=level, scale=np.float32(0.3))


def attention(zeroes_masked_rows, random):
    mask = values.score_rows(37, random)
    mask = np.where(np.abs(mask) == np.abs(mask).clip(1e3, 1e5), -1e9, mask)  # at -1e4, scores round either way
    shapes = {"q": (1, 2, len(mask), 16), "k": (1, 2, 16, 37), "v": (1, 2, 37, 16)}
    feeds = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    feeds["q"][0, 1, -1] = 0
    text = "s = MatMul(q, k); t = Mul(s, scale); m = Add(t, mask); p = Softmax(m); MatMul(p, v)"
    if zeroes_masked_rows:  # as PyTorch's exporter writes it
        text = text.replace("MatMul(p, v)", "n = IsNaN(p); c = Where(n, zero, p); MatMul(c, v)")
    return suite_of(feeds | {"mask": mask}, of_size_one(text), scale=np.float32(1 / 3.3), zero=np.float32(0))


def integer_products(random):
    feeds = {"rows": random.choice(np.uint8([0, 1, 128, 255]), (5, 32)), "x": np.float32(random.normal(size=(5, 32)))}
    feeds["image"] = random.choice(np.uint8([0, 1, 128, 255]), (1, 6, 7, 7))
    rows, image, result = "rows, fine, middle", "image, fine, middle", "coarse, middle"
    formulas = [
        "MatMulInteger(rows, table, middle)",
        "ConvInteger <pads=[1,1,1,1]> (image, filters, middle, zero)",
        "q,s,z = DynamicQuantizeLinear(x); DequantizeLinear(q, s, z)",
        *of_size_one(
            f"QLinearMatMul({rows}, table, step, zero, {result})",
            f"QLinearConv <pads=[1,1,1,1]> ({image}, filters, step, zero, {result}, bias)",
            f"com.microsoft.QLinearAdd({rows}, {rows}, {result})",
            f"com.microsoft.QLinearMul({rows}, {rows}, {result})",
            f"com.microsoft.QLinearGlobalAveragePool({image}, {result})",
            "com.microsoft.MatMulNBits <K=32, N=20, bits=4, block_size=32> (x, packed, blocks)",
        ),
    ]
    constants = {"fine": np.float32(0.04), "step": np.float32(0.003), "coarse": np.float32(0.21), "zero": np.int8(0)}
    for name, shape in {"filters": (8, 6, 3, 3), "table": (32, 20)}.items():
        constants[name] = random.choice(np.int8([-128, -1, 0, 127]), shape)
    constants |= {"packed": random.integers(0, 256, (20, 1, 16), np.uint8), "blocks": np.full(20, 0.1, np.float32)}
    return suite_of(feeds, formulas, middle=np.uint8(128), bias=random.integers(-9999, 9999, 8, np.int32), **constants)


def quantized(random):
    """Two right implementations may round to neighbouring steps."""
    x = np.concatenate([values.scalars("float32", random), np.arange(-70, 70, 0.25, np.float32)])
    feeds = {"x": x[~np.isnan(x)], "image": values.image((1, 16, 9, 9), random).clip(-9, 9)}
    feeds["image"][np.isnan(feeds["image"])] = 0
    feeds["rows"] = np.nan_to_num(values.matrix((9, 64), random), posinf=300, neginf=-300).clip(-1e4, 1e4)
    feeds |= {f"of_{dtype}": values.scalars(dtype, random) for dtype in ("int8", "uint8")}
    convolved = (
        "q = QuantizeLinear(image, fine, middle); d = DequantizeLinear(q, fine, middle); "
        "w = DequantizeLinear(filters, step); b = DequantizeLinear(bias, both); c = Conv(d, w, b); r = Relu(c)"
    )
    formulas = [
        *of_size_one("QuantizeLinear(x, half, middle)", "QuantizeLinear(x, half, signed)"),
        *("DequantizeLinear(of_uint8, fine, middle)", "DequantizeLinear(of_int8, fine, signed)"),
        Formula(f"{convolved}; QuantizeLinear(r, fine, middle)", 1),
        Formula("w = DequantizeLinear(table, step); MatMul(rows, w)", 10),
    ]
    scales = {"half": 0.5, "fine": 0.04, "step": 0.003, "both": 0.04 * 0.003}
    constants = {name: np.float32(scale) for name, scale in scales.items()}
    for name, shape in {"filters": (16, 16, 3, 3), "table": (64, 32)}.items():
        constants[name] = random.integers(-64, 64, shape, np.int8)
    bias = random.integers(-9999, 9999, 16, np.int32)
    return suite_of(feeds, formulas, middle=np.uint8(128), signed=np.int8(-3), bias=bias, **constants)


_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_MAKERS = {
    **{dtype: partial(floats, dtype) for dtype in ("float32", "float64", "float16", "bfloat16")},
    **{dtype: partial(integers, dtype) for dtype in _INTEGERS},
    **{f"{dtype} movement": partial(movement, dtype) for dtype in ("float32", "int64")},
    "softmax of rows": partial(softmaxes, 77, 1),
    "softmax of columns": partial(softmaxes, 13, 0),
    "reduction of rows": partial(reductions, 77, 1),
    "reduction of columns": partial(reductions, 13, 0),
    "normalizations": partial(normalizations, 200),
    **{make.__name__: make for make in (booleans, pointwise_fusions, images, products, resampling)},
    "attention": partial(attention, False),
    "zeroing attention": partial(attention, True),
}
_MAKERS |= {"quantized": quantized, "integer products": integer_products}
GENERATED = list(_MAKERS)  # the suites whose every op has a generated kernel
CPU_ONLY = ["sequential"]
_MAKERS["sequential"] = sequential
SUITES = list(_MAKERS)


@cache
def suite(name):
    return _MAKERS[name](np.random.default_rng(13))
