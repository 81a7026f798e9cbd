"""ONNX Runtime's calling convention over a plan, so that code which was written for it changes one line."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from intarsia.graph.declarations import ModelMetadata
from intarsia.graph.types import ValueType
from intarsia.runtime.arrays import check_output_name
from intarsia.runtime.file import PlanSource
from intarsia.runtime.plan import Plan, load_plan

_ONNX_NAMES = {"float32": "float", "float64": "double", "object": "string"}


class NodeArg(NamedTuple):
    """An input or output, as ONNX Runtime describes it."""

    name: str
    type: str
    shape: list[Any]


def _described(name: str, known: ValueType, type_name: str | None = None) -> NodeArg:
    element = "undefined" if known.dtype is None else known.dtype.name
    type_name = type_name or f"tensor({_ONNX_NAMES.get(element, element.replace('_', ''))})"
    return NodeArg(name, type_name, list(known.shape or ()))


class InferenceSession:
    """Of ONNX Runtime's options it follows only `intra_op_num_threads`, since tuning has settled the others."""

    def __init__(
        self,
        path_or_bytes: Plan | PlanSource,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        **other_options: Any,
    ) -> None:
        threads = max(sess_options.intra_op_num_threads, 0) if sess_options else 0
        self.plan = (
            path_or_bytes if isinstance(path_or_bytes, Plan) else load_plan(path_or_bytes, threads=threads or None)
        )
        manifest = self.plan.manifest
        self._inputs = [_described(name, known) for name, known in manifest.inputs.items()]
        type_names = manifest.declared.type_names
        self._outputs = [_described(name, known, type_names.get(name)) for name, known in self.plan.outputs.items()]

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """The outputs that are named, or all of them in the model's order."""
        results = self.plan.run(input_feed)
        if not output_names:
            return list(results.values())
        for name in output_names:
            if name not in results:
                check_output_name(name, list(results))
        return [results[name] for name in output_names]

    def get_inputs(self) -> list[NodeArg]:
        return [each for each in self._inputs if each.name not in self.plan.manifest.optional]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [each for each in self._inputs if each.name in self.plan.manifest.optional]

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_modelmeta(self) -> ModelMetadata:
        return self.plan.manifest.declared.metadata

    def get_providers(self) -> list[str]:
        """As ONNX Runtime would name them on the plan's device, since applications check them."""
        return ["CUDAExecutionProvider"] * (self.plan.manifest.target.device.kind == "cuda") + ["CPUExecutionProvider"]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {provider: {} for provider in self.get_providers()}
