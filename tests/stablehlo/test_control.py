"""Loops, branches, sorts, bit operations and random numbers give JAX's own answers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.stablehlo.modules import normal
from tests.stablehlo.test_edge_values import edge_values
from tests.stablehlo.test_import import check, graph_of, ops, text_of


def checked(function, *arguments, tolerance=2e-5):
    graph = graph_of(text_of(function, *arguments))
    check(graph, arguments, jax.tree.leaves(jax.jit(function)(*arguments)), tolerance)
    assert all(graph.types[name].static for name in graph.outputs)
    return ops(graph)


@pytest.mark.parametrize(("length", "loops"), [(4, 0), (50, 1)])
def test_scan(length, loops):
    def function(w, xs):
        return lax.scan(lambda h, x: (jnp.tanh(h @ w + x), h.sum()), jnp.zeros(3), xs)

    assert checked(function, *normal((3, 3), (length, 3)))["Loop"] == loops


@pytest.mark.parametrize("index", [-1, 0, 1, 2])
def test_branches_and_a_loop_on_values(index):
    def function(x, index):
        def grow(y):
            return lax.while_loop(
                lambda z: z.sum() < 100, lambda z: lax.cond(z[0] > 5, lambda: z * 2, lambda: z + x), y
            )

        return lax.switch(index, [jnp.sin, grow, lambda y: y], x) + 1

    checked(function, np.float32([1, 2, 3]), np.int32(index))


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint32"])
def test_sorts_are_stable(dtype):
    def function(x):
        return jnp.sort(x, 0), jnp.argsort(x), jnp.argsort(x, descending=True), lax.top_k(x, 9)

    x = np.random.default_rng(0).permutation(np.tile(edge_values(dtype), 4)).reshape(2, -1)
    checked(function, x, tolerance=0)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32"])
def test_bits(dtype):
    def function(x, n):
        shifts = (lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic)
        return [shift(x, n) for shift in shifts], lax.clz(x), lax.population_count(x)

    checked(function, *np.meshgrid(edge_values(dtype), edge_values(dtype)), tolerance=0)


def test_bit_casts():
    def function(x, bits):
        return lax.bitcast_convert_type(x, "int32"), lax.bitcast_convert_type(bits, "float32")

    x = np.concatenate([edge_values("float32"), np.float32([-0.0, 1e-42, 1.9999999, 3.4028235e38])])
    checked(function, x, x.view("uint32"), tolerance=0)


def test_random_numbers():
    def function(key, x):
        first, second = jax.random.split(key)
        return jax.random.normal(first, (500,)), jax.random.uniform(second, (9,)), lax.erf_inv(x)

    checked(function, np.uint32([3, 7]), np.float32([0, 1e-20, -0.3, 0.999, 0.99999994, 1, -1, np.nan]))
