"""Opens ONNX Runtime sessions, and turns its errors into plain text."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnxruntime

from intarsia.errors import IntarsiaError
from intarsia.graph.types import Array, widen_array


class RuntimeRefusalError(IntarsiaError):
    """ONNX Runtime would not load a graph, or failed on its inputs."""

    @staticmethod
    def of(error: Exception) -> RuntimeRefusalError:
        text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error))
        # Drop its source locations and C++ signatures.
        text = re.sub(r"\S*/onnxruntime\S+:\d+ (?:[^\n]*?\)(?: const)?(?: \[with [^\n]*?\])? )?", "", text)
        return RuntimeRefusalError(" ".join(text.split())[:600])


class OrtSession:
    def __init__(
        self,
        model: bytes,
        weights: Mapping[str, Array],
        threads: int,
        optimize: bool,
        providers: Sequence[Any] = (),
        shares_cores: bool = True,
    ) -> None:
        """Whatever `providers` do not take runs on the CPU."""
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = threads
        if not optimize:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.enable_cpu_mem_arena = False
            options.add_session_config_entry("session.disable_prepacking", "1")
        if shares_cores:  # otherwise its idle threads take them from whatever runs next
            options.add_session_config_entry("session.force_spinning_stop", "1")
        self._weights = [onnxruntime.OrtValue.ortvalue_from_numpy(np.ascontiguousarray(w)) for w in weights.values()]
        if weights:
            options.add_external_initializers(list(weights), self._weights)
        try:
            self.native = onnxruntime.InferenceSession(
                model, options, providers=[*providers, "CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # its errors have no common base
            raise RuntimeRefusalError.of(error) from error

    @property
    def outputs(self) -> Sequence[Any]:
        return list(self.native.get_outputs())

    def run(self, feeds: Mapping[str, Any]) -> list[Any]:
        try:
            return list(self.native.run(None, feeds))
        except Exception as error:
            raise RuntimeRefusalError.of(error) from error


def widen_feeds(feeds: Mapping[str, Any]) -> dict[str, Any]:
    def widened(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(widened, value))
        return widen_array(value) if isinstance(value, np.ndarray) else value

    return {name: widened(value) for name, value in feeds.items()}
