"""Opens ONNX Runtime sessions, and turns its errors into plain text."""

from __future__ import annotations

import re
import secrets
import zlib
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
        exact_sums: bool = False,
        packs_weights: bool = False,
    ) -> None:
        """Whatever `providers` do not take runs on the CPU."""
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = threads
        # By default it narrows the activations to int8 when it fuses a weight's DequantizeLinear into a product.
        options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
        if exact_sums:  # takes a slower 8-bit kernel, but only on processors where the usual one saturates
            options.add_session_config_entry("session.x64quantprecision", "1")
        if not optimize:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.enable_cpu_mem_arena = False
        if not (optimize or packs_weights):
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
        self._output_names = [output.name for output in self.outputs]

    @property
    def outputs(self) -> Sequence[Any]:
        return list(self.native.get_outputs())

    def run(self, feeds: Mapping[str, Any]) -> list[Any]:
        try:
            # The public `run` first repeats checks in Python, in time that is quadratic in the number of inputs.
            return list(self.native._sess.run(self._output_names, feeds, None))
        except Exception as error:
            raise RuntimeRefusalError.of(error) from error


def widen_feeds(feeds: Mapping[str, Any]) -> dict[str, Any]:
    def widened(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(widened, value))
        return widen_array(value) if isinstance(value, np.ndarray) else value

    return {name: widened(value) for name, value in feeds.items()}


def with_seeds(binary: bytes, repeatable: bool) -> bytes:
    """An unseeded node is seeded by its position, so lone nodes in two sessions would draw the same numbers.

    A repeatable seed follows from the name of the node's result, which is the same in a model and in its regions.
    """
    import onnx

    from intarsia.graph.ir import RANDOM_OPS, nested_nodes

    model = onnx.ModelProto.FromString(binary)
    for node in nested_nodes([model.graph]):
        drops = node.op_type == "Dropout" and len(node.input) > 2
        if (drops or node.op_type in RANDOM_OPS) and all(attribute.name != "seed" for attribute in node.attribute):
            seed = (zlib.crc32(node.output[0].encode()) if repeatable else secrets.randbits(32)) >> 8
            node.attribute.append(onnx.helper.make_attribute("seed", seed if drops else float(seed)))
    return model.SerializeToString()
