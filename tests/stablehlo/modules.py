"""The sample modules, and ones that JAX exports here."""

import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from intarsia.frontend.files import read_arrays

SAMPLES = Path(__file__).with_name("samples")
NAMES = ("mlp", "attention", "convnet", "sharded_mlp")


def stored(name):
    """Inputs and outputs, by position."""
    with np.load(SAMPLES / f"{name}.npz") as arrays:
        return [
            {key.partition(":")[2]: arrays[key] for key in arrays if key.startswith(side)} for side in ("in", "out")
        ]


def normal(*shapes, scale=1.0):
    rng = np.random.default_rng(0)
    return [np.asarray(rng.standard_normal(shape) * scale, np.float32) for shape in shapes]


def layer_norm(x, scale, bias):
    return (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * scale + bias


def transformer_block(x, scale, bias, qkv, out, up, down):
    batch, length, width = x.shape
    q, k, v = (part.reshape(batch, length, 4, -1) for part in jnp.split(layer_norm(x, scale, bias) @ qkv, 3, -1))
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / np.sqrt(width / 4)
    weights = jax.nn.softmax(jnp.where(jnp.tril(jnp.ones((length, length), bool)), scores, -1e9))
    x = x + jnp.einsum("bhqk,bkhd->bqhd", weights, v).reshape(x.shape) @ out
    return x + jax.nn.gelu(layer_norm(x, scale, bias) @ up, approximate=False) @ down


BLOCK_INPUTS = normal((2, 8, 16), 16, 16, (16, 48), (16, 16), (16, 32), (32, 16), scale=0.5)


def run_in_xla(inputs_by_module):
    """Each module's outputs by position, on eight host devices. Its compiled text is left in `<module>.hlo`."""
    for path, inputs in inputs_by_module.items():
        np.savez(f"{path}.in.npz", **inputs)
    subprocess.run([sys.executable, Path(__file__).with_name("run_in_xla.py"), *inputs_by_module], check=True)
    return {path: read_arrays(Path(f"{path}.out.npz")) for path in inputs_by_module}


def assert_close(outputs, expected):
    assert outputs.keys() == expected.keys()
    for position, wanted in expected.items():
        assert np.abs(outputs[position] - wanted).max() <= 1e-4 * np.abs(wanted).max()
