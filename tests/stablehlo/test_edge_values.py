"""Every op that is imported gives XLA's answer on edge values, in ONNX Runtime with and without its optimiser."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from intarsia.frontend.stablehlo import elementwise
from intarsia.frontend.stablehlo.importer import import_module
from intarsia.frontend.stablehlo.xla import XlaExecutable
from intarsia.graph.ort_session import OrtSession
from tests.stablehlo.test_import import text_of

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NUMBERS = ["float32", "float64", *INTEGERS]
BINARY = {"add", "subtract", "multiply", "divide", "remainder", "power", "maximum", "minimum", "and", "or", "xor"}
BITWISE = {"and", "or", "xor", "not"}
ON_INTEGERS = BINARY | BITWISE | {"abs", "negate", "sign", "clamp", "compare", "convert", "select"}
ON_BOOLEANS = BITWISE | {"add", "multiply", "maximum", "minimum", "compare", "convert", "select"}
ONLY_IN_FLOAT32 = {"tan", "acos", "acosh", "asin", "asinh", "atan", "atanh", "cosh", "sinh", "erf"}  # in ONNX Runtime


def edge_values(dtype):
    """No subnormals, which XLA takes for zero."""
    if dtype == "bool":
        return np.array([False, True])
    if dtype in INTEGERS:
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        return np.array(
            [0, 1, 2, 3, 7, 60, most // 2 + 2, most - 1, most, *[least, least + 1, -1, -2, -7] * bool(least)], dtype
        )
    sizes = [0, 1e-30, 1e-8, 1e-4, 0.02, 0.5, 0.9999, 1, 1.5, 2, 2.5, 3, 5.5, 9, 20, 80, 127.9, 255.5, 256, 7e4]
    sizes += [2**23 + 1, 2**31, 2**32, 2**63, 2**64, 3e38, np.inf]
    return np.array([*sizes, *(-size for size in sizes), np.nan], dtype)


def spelling(dtype, size):
    short = dtype.replace("float", "f").replace("int", "i").replace("bool", "i1")
    return f"tensor<{size}x{short}>"


def elementwise_module(dtype, size):
    """Its results' labels, and its text."""
    own, flags, calls = spelling(dtype, size), spelling("bool", size), {}
    for full in elementwise.LOWERERS:
        name = full.partition(".")[2]
        if (dtype == "bool" and name not in ON_BOOLEANS) or (dtype in INTEGERS and name not in ON_INTEGERS):
            continue
        if (dtype.startswith("f") and name in BITWISE) or (dtype.startswith("u") and name in ("abs", "sign")):
            continue
        if dtype == "float64" and name in ONLY_IN_FLOAT32:
            continue
        if name == "convert":
            calls |= {f"to {to}": (f'"{full}"(%x) : ({own})', spelling(to, size)) for to in ["bool", *NUMBERS]}
        elif name == "compare":
            for way in ("EQ", "NE", "LT", "LE", "GT", "GE"):
                calls[way] = f"{full} {way}, %x, %y : ({own}, {own})", flags
        elif name == "select":
            calls[name] = f'"{full}"(%less, %x, %y) : ({flags}, {own}, {own})', own
        else:
            operands = ["%y", "%x", "%z"] if name == "clamp" else ["%x", "%y"][: 1 + (name in BINARY)]
            call = f'"{full}"({", ".join(operands)}) : ({", ".join([own] * len(operands))})'
            calls[full] = call, flags if name == "is_finite" else own
    types = ", ".join(result for _, result in calls.values())
    return list(calls), "\n".join(
        [
            f"func.func @main(%x: {own}, %y: {own}, %z: {own}) -> ({types}) {{",
            f"%less = stablehlo.compare LT, %x, %z : ({own}, {own}) -> {flags}",
            *(f"%{at} = {call} -> {result}" for at, (call, result) in enumerate(calls.values())),
            f"return {', '.join(f'%{at}' for at in range(len(calls)))} : {types} }}",
        ]
    )


def assert_agrees(content, arguments, labels):
    expected, binary = XlaExecutable(content).run(arguments), import_module(content).SerializeToString()
    faults = {}
    for optimize in (False, True):
        results = OrtSession(binary, {}, 1, optimize).run({str(at): each for at, each in enumerate(arguments)})
        for label, ours, theirs in zip(labels, results, expected, strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), label
            floats = theirs.dtype.kind == "f"
            tolerance = 2e-5 if "float32" in (theirs.dtype, arguments[0].dtype) else 1e-11
            same = np.isclose(ours, theirs, tolerance, 2e-38, equal_nan=True) if floats else ours == theirs
            if not same.all():
                given = [each[~same][:4].tolist() for each in arguments[:2] if each.shape == same.shape]
                faults[label] = f"{label} of {given} is {ours[~same][:4].tolist()}, not {theirs[~same][:4].tolist()}"
    assert not faults, "\n".join(faults.values())


@pytest.mark.parametrize("dtype", ["bool", *NUMBERS])
def test_elementwise_ops(dtype):
    x, y = np.array(list(itertools.product(edge_values(dtype), repeat=2))).T.copy()
    labels, text = elementwise_module(dtype, x.size)
    assert_agrees(text.encode(), [x, y, np.random.default_rng(0).permutation(x)], labels)


def reductions(x, index):
    dtype, rows = x.dtype, x.reshape(-1, 2)
    results = {
        **{f"max {axis}": x.max(axis) for axis in (0, 1)},
        **{f"min {axis}": x.min(axis) for axis in (0, 1)},
        **{f"argmax {axis}": x.argmax(axis) for axis in (0, 1)},
        **{f"argmin {axis}": x.argmin(axis) for axis in (0, 1)},
        "sum": rows.sum(1, dtype),
        "product": rows.prod(1, dtype),
        "running sum": lax.cumsum(rows, 1),
        "dot": rows @ jnp.array([[1], [-1]]).astype(dtype),
        "pad": jnp.pad(x, 1, constant_values=x[0, -1]),
        "gather": jnp.take(x, index, 0, mode="clip"),
        "slices": jnp.stack([lax.dynamic_slice(x[0], [at], [2], allow_negative_indices=False) for at in index]),
        "updates": jnp.stack(
            [lax.dynamic_update_slice(x[0], x[1, -2:], [at], allow_negative_indices=False) for at in index]
        ),
    }
    if dtype.kind == "f":
        pairs = rows[None, None]
        results |= {
            "max pool": lax.reduce_window(x, -np.inf, lax.max, (2, 2), (1, 1), "SAME"),
            "min pool": lax.reduce_window(x, np.inf, lax.min, (1, 2), (1, 2), "VALID"),
            "sum pool": lax.reduce_window(x, 0.0, lax.add, (1, 2), (1, 2), "VALID"),
            "running max": lax.cummax(x, 1),
            "convolution": lax.conv(pairs, jnp.ones((1, 1, 1, 2), dtype), (1, 1), "VALID"),
            "relu": jax.nn.relu(x),
            "sigmoid": jax.nn.sigmoid(x),
            "softplus": jax.nn.softplus(x),
            "softmax": jax.nn.softmax(rows),
        }
    return results


@pytest.mark.parametrize("dtype", ["float32", "int8", "int32", "uint32", "int64", "uint64"])
def test_reductions_and_movement(dtype):
    values = edge_values(dtype)
    x = np.array(list(itertools.product(values, repeat=2))).reshape(len(values), -1)
    with jax.enable_x64():
        arguments = [x, edge_values("int32" if dtype == "float32" else dtype)]
        assert_agrees(text_of(reductions, *arguments), arguments, sorted(jax.eval_shape(reductions, *arguments)))
