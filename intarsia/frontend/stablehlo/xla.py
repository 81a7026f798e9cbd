"""Runs a module in XLA, on the host. That is its reference, so a faulty import cannot agree with itself."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.extend.backend import get_compile_options
from jaxlib import xla_client

from intarsia.errors import BadInputError
from intarsia.frontend.stablehlo.mlir import Module
from intarsia.graph.ir import Array


@cache
def _client() -> Any:
    """Not JAX's own, since starting that would also claim the memory of every GPU."""
    return xla_client.make_cpu_client(num_devices=1)


class XlaExecutable:
    def __init__(self, content: bytes) -> None:
        module, options = Module(content), get_compile_options(num_replicas=1, num_partitions=1)
        module.remove_annotations()
        # That library's reductions drop a NaN from large arrays, against StableHLO's rules and XLA's own kernels.
        options.env_option_overrides = [("xla_cpu_experimental_ynn_fusion_type", "")]
        try:
            self._executable = _client().compile_and_load(module.text(), _client().devices(), options)
        except RuntimeError as error:
            cause = " ".join(str(error).split())[:400]
            raise BadInputError(f"XLA cannot compile the module ({cause}); export it again") from error

    def run(self, arguments: Sequence[Array]) -> list[Array]:
        with jax.enable_x64():  # or 64-bit arguments would be narrowed
            buffers = [jax.device_put(each, _client().devices()[0]) for each in arguments]
            return [np.array(result) for result in self._executable.execute(buffers)]
