"""Compiles and runs modules on eight host devices: `python run_in_xla.py MODULE...`.

Inputs are in `<MODULE>.in.npz`, and results go to `<MODULE>.out.npz`. This is a program of its own because the number
of devices is fixed when JAX starts, and because a buffer that does not suit its executable can crash XLA.
"""

import os
import sys
from pathlib import Path

os.environ |= {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_force_host_platform_device_count=8"}

import jax
import numpy as np
from jax._src.sharding_impls import GSPMDSharding
from jax.experimental.layout import Format, Layout
from jax.extend.backend import get_backend, get_compile_options
from jax.extend.mlir import deserialize_portable_artifact
from jax.interpreters.mlir import make_ir_context


def run(path):
    content = path.read_bytes()
    text = str(deserialize_portable_artifact(content, make_ir_context())) if content[:2] == b"ML" else content.decode()
    options = get_compile_options(num_replicas=1, num_partitions=8)
    options.executable_build_options.use_shardy_partitioner = "mhlo.sharding" not in text
    executable = get_backend("cpu").compile_and_load(text, jax.devices(), options)
    inputs = np.load(f"{path}.in.npz")
    arrays = [
        jax.device_put(inputs[str(at)], Format(Layout.from_pjrt_layout(layout), GSPMDSharding(jax.devices(), sharding)))
        for at, (layout, sharding) in enumerate(
            zip(executable.get_parameter_layouts(), executable.get_parameter_shardings(), strict=True)
        )
    ]
    results = executable.execute_sharded(arrays).disassemble_into_single_device_arrays()
    wholes = {}
    for at, (shards, tiles) in enumerate(zip(results, executable.get_output_shardings(), strict=True)):
        counts = tiles.tile_assignment_dimensions or [1] * shards[0].ndim
        shape = tuple(size * count for size, count in zip(shards[0].shape, counts, strict=False))
        wholes[str(at)] = jax.make_array_from_single_device_arrays(shape, GSPMDSharding(jax.devices(), tiles), shards)
    np.savez(f"{path}.out.npz", **wholes)
    Path(f"{path}.hlo").write_text(executable.hlo_modules()[0].to_string())


if __name__ == "__main__":
    for name in sys.argv[1:]:
        run(Path(name))
