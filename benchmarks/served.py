"""`intarsia serve` with no worker, on a store of its own, for the benchmarks of the service."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import onnx
from onnx import helper

from intarsia_store.settings import Settings


@contextmanager
def served(settings: Settings, *options: str, launcher: Sequence[str] = ()) -> Iterator[tuple[str, int]]:
    """Yields the service's URL and process id."""
    command = [*launcher, sys.executable, "-m", "intarsia_cli", "serve", "--port", "0", "--workers", "0", *options]
    log = settings.home / "serve.log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, env=os.environ | settings.as_environment(), stderr=output) as process,
    ):
        try:
            while not (ready := re.search(r"Serving at (\S+) ", log.read_text())):
                try:
                    process.wait(0.1)
                except subprocess.TimeoutExpired:
                    continue
                sys.exit(log.read_text())
            yield ready[1], process.pid
        finally:
            process.terminate()


def verdict(met: bool) -> str:
    return "met" if met else "NOT MET"


def chain(length: int, shape: Sequence[int] = (8,)) -> onnx.ModelProto:
    """Its nodes are named n0, n1 and so on."""
    nodes = [helper.make_node("Relu", [f"t{at}"], [f"t{at + 1}"], f"n{at}") for at in range(length)]
    first, last = (helper.make_tensor_value_info(f"t{at}", onnx.TensorProto.FLOAT, shape) for at in (0, length))
    graph = helper.make_graph(nodes, "chain", [first], [last])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
