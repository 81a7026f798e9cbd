"""Turns a captured graph into an ONNX model, through `torch.export` and `torch.onnx`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir
import torch
from torch.export.graph_signature import OutputKind

from intarsia.errors import UnsupportedError
from intarsia.pytorch.signature import Bounds, GraphSignature, known_bounds

_OPSET = 18


class _WithWeights(torch.nn.Module):  # type: ignore[misc]
    """The graph as a function of its inputs alone."""

    def __init__(self, module: torch.fx.GraphModule, signature: GraphSignature, arguments: Sequence[Any]) -> None:
        super().__init__()
        self.captured, self.signature = module, signature
        # A NumPy scalar's `item` gives the tracer a constant.
        self.numbers = {
            place: np.array(value.item())[()] if isinstance(value := arguments[place], torch.Tensor) else value
            for place in signature.numbers
        }
        for place in signature.weights:
            self.register_buffer(f"weight_{place}", arguments[place].detach())

    def forward(self, *inputs: torch.Tensor) -> Any:
        signature = self.signature
        given = dict(zip(signature.inputs, inputs, strict=True)) | self.numbers
        given |= {place: getattr(self, f"weight_{place}") for place in signature.weights}
        sizes = {name: [given[place].shape[axis] for place, axis in axes] for name, axes in signature.axes.items()}
        given |= {place: sizes[name][0] for place, name in signature.sizes.items()}
        return self.captured(*map(given.get, range(signature.count)))


def export_graph(
    module: torch.fx.GraphModule, signature: GraphSignature, arguments: Sequence[Any], file: Path
) -> dict[str, Bounds]:
    """Gives the sizes of each dimension for which the exported model holds."""
    dimension_at = {axis: name for name, axes in signature.axes.items() for axis in axes}
    open_axes = tuple(
        {axis: torch.export.Dim.AUTO for owner, axis in dimension_at if owner == place} for place in signature.inputs
    )
    try:
        with torch.inference_mode(False), torch.no_grad():
            inputs = tuple(arguments[place].detach().clone() for place in signature.inputs)
            program = torch.export.export(
                _WithWeights(module, signature, arguments),
                inputs,
                dynamic_shapes=(open_axes,) if dimension_at else None,
                strict=False,
            )
            _refuse_random_numbers(program)
            exported = torch.onnx.export(
                program,
                input_names=list(signature.inputs.values()),
                output_names=[f"output_{place}" for place in range(len(module.graph.output_node().args[0]))],
                opset_version=_OPSET,
                verbose=False,
            )
    except (UnsupportedError, ImportError):
        raise
    except Exception as error:  # tracing raises whatever the traced code does
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        summary = str(cause).strip().partition("\n")[0]
        raise UnsupportedError(f"it cannot be exported ({type(cause).__name__}: {summary})") from error
    program = exported.exported_program
    if any(output.kind != OutputKind.USER_OUTPUT for output in program.graph_signature.output_specs):
        raise UnsupportedError("it changes an input or a buffer in place; if the model is training, call model.eval()")

    traced = {node.name: node.meta["val"] for node in program.graph.find_nodes(op="placeholder")}
    bounds: dict[str, Bounds] = {}
    graph = exported.model.graph
    for place, value, traced_name in zip(
        signature.inputs, graph.inputs, program.graph_signature.user_inputs, strict=True
    ):
        shape = list(arguments[place].shape)
        for axis, size in enumerate(traced[traced_name].shape):
            if name := dimension_at.get((place, axis)):
                shape[axis], (low, high) = name, known_bounds(size)
                others = bounds.get(name, (low, high))
                bounds[name] = max(low, others[0]), min(high, others[1])
        value.shape = onnx_ir.Shape(shape)
    for node in graph if dimension_at else ():  # the exporter's names for sizes are not the inputs' any more
        for value in node.outputs:
            if value.shape is not None:
                value.shape = onnx_ir.Shape([size if isinstance(size, int) else None for size in value.shape])
    exported.save(file, external_data=True)
    return bounds


def _refuse_random_numbers(program: torch.export.ExportedProgram) -> None:
    """A plan would not follow PyTorch's generator. Dropout and attention have the tag even when switched off."""
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
                named = node.normalized_arguments(module, normalize_to_only_use_kwargs=True)
                given = named.kwargs if named else {}
                rates = ["train", "training", "dropout", "dropout_p", *(["p"] if "train" in given else [])]
                if all(given.get(name, True) for name in rates):
                    raise UnsupportedError(
                        f"it draws random numbers in {node.target}; if the model is training, call model.eval()"
                    )
