"""Opens ONNX Runtime sessions, and turns its errors into plain text."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnxruntime

from intarsia.errors import IntarsiaError
from intarsia.graph.export import to_model, widen, widen_array
from intarsia.graph.ir import Array, Graph


class RuntimeRefusalError(IntarsiaError):
    """ONNX Runtime would not load a graph, or failed on its inputs."""

    @staticmethod
    def of(error: Exception) -> RuntimeRefusalError:
        text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error))
        # Drop its source locations and C++ signatures.
        text = re.sub(r"\S*/onnxruntime\S+:\d+ (?:[^\n]*?\)(?: const)?(?: \[with [^\n]*?\])? )?", "", text)
        return RuntimeRefusalError(" ".join(text.split())[:600])


class Session:
    """With `threads` of None, nothing is optimised: this is the reference."""

    def __init__(self, model: bytes, weights: Mapping[str, Array], threads: int | None = None) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        if threads is None:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.enable_cpu_mem_arena = False
            options.add_session_config_entry("session.disable_prepacking", "1")
        else:
            options.intra_op_num_threads = threads
        # Otherwise its idle threads take the cores from whatever runs next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._weights = [onnxruntime.OrtValue.ortvalue_from_numpy(np.ascontiguousarray(w)) for w in weights.values()]
        if weights:
            options.add_external_initializers(list(weights), self._weights)
        try:
            self._session = onnxruntime.InferenceSession(
                model, options, providers=["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # its errors have no common base
            raise RuntimeRefusalError.of(error) from error

    @staticmethod
    def reference(graph: Graph) -> Session:
        """A session for a graph whose 16-bit floats are widened."""
        graph = widen(graph)
        model, external = to_model(graph)
        return Session(model.SerializeToString(), {name: graph.constants[name] for name in external})

    @property
    def outputs(self) -> Sequence[Any]:
        return list(self._session.get_outputs())

    def run(self, feeds: Mapping[str, Any]) -> list[Any]:
        try:
            return list(self._session.run(None, feeds))
        except Exception as error:
            raise RuntimeRefusalError.of(error) from error


def widen_feeds(feeds: Mapping[str, Any]) -> dict[str, Any]:
    return {name: widen_array(value) if isinstance(value, np.ndarray) else value for name, value in feeds.items()}


def evaluate(graph: Graph, feeds: Mapping[str, Any]) -> dict[str, Any]:
    """The reference outputs of a graph or a region."""
    results = Session.reference(graph).run(widen_feeds({name: feeds[name] for name in graph.inputs}))
    return dict(zip(graph.outputs, results, strict=True))
