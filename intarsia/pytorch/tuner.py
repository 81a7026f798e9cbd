"""Gets a plan for one call of a captured graph, from the disk or from a job, and checks it against PyTorch."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch

from intarsia.client.tuning import tune
from intarsia.errors import BadInputError, UnsupportedError
from intarsia.jobs import Progress
from intarsia.pytorch.plan_cache import PlanCache, RangedPlan
from intarsia.pytorch.signature import Bounds, GraphSignature, example_of
from intarsia.pytorch.tensors import host_array, plan_input, tensor_of
from intarsia.pytorch.weights import digest_of
from intarsia.runtime.plan import Plan

_LEAST_UPPER_END = 16
_MOST_STATED_END = 4096  # a bound above this is more likely an index type's limit than the model's
# The job checks the kernels closely. This is to catch an export that means something else.
_MOST_RELATIVE_ERROR = 0.05


class GraphTuner:
    def __init__(
        self,
        module: torch.fx.GraphModule,
        signature: GraphSignature,
        options: Mapping[str, Any],
        on_progress: Callable[[Progress], None],
    ) -> None:
        self._module, self._signature, self._options, self._on_progress = module, signature, options, on_progress
        results = list(map(example_of, module.graph.output_node().args[0]))
        self._devices = [result.device for result in results]
        self._orders = [None if result.is_contiguous() else result.dim_order() for result in results]
        self._description = _describe(module) + repr((sorted(options.items()), torch.__version__, version("intarsia")))

    def run(self, plan: Plan, arguments: Sequence[Any]) -> list[torch.Tensor]:
        """The results lie in memory as PyTorch's would, since the caller may take views of them."""
        arrays = plan.run({name: plan_input(arguments[place]) for place, name in self._signature.inputs.items()})
        results = []
        for array, device, order in zip(arrays.values(), self._devices, self._orders, strict=True):
            result = tensor_of(array).to(device)
            if order:
                result = torch.empty_permuted(result.shape, order, dtype=result.dtype, device=device).copy_(result)
            results.append(result)
        return results

    def plan_for(self, arguments: Sequence[Any], weights_digest: str) -> RangedPlan:
        cache = PlanCache(f"{self._description}{weights_digest}{self._signature.numbers_in(arguments)}")
        for stored in () if self._options.get("fresh") else cache.covering(self._signature.sizes_in(arguments)):
            if self._agrees(stored.plan, arguments):
                return stored
        tuned = self._tune(arguments)
        if not self._agrees(tuned.plan, arguments):
            raise UnsupportedError("its export to ONNX gives other results than PyTorch does")
        cache.add(tuned)
        return tuned

    def _tune(self, arguments: Sequence[Any]) -> RangedPlan:
        from intarsia.pytorch.exporting import export_graph

        signature = self._signature
        sample = {name: host_array(arguments[place]) for place, name in signature.inputs.items()}
        formulas = {name: name for name in signature.axes if name not in signature.bounds}  # named by their formula
        with tempfile.TemporaryDirectory(prefix="intarsia-") as folder:
            model = Path(folder, "torch.compile.onnx")
            exported = export_graph(self._module, signature, arguments, model)
            # A model may fail at sizes that PyTorch has not ruled out, such as those past its table of positions.
            for ranges in dict.fromkeys(self._ranges(arguments, exported, growth) for growth in (4, 2, None)):
                dims = {name: f"{low}..{high}" for name, (low, high) in zip(signature.bounds, ranges, strict=True)}
                try:
                    plan = tune(
                        model,
                        inputs=sample or None,
                        dims=dims | formulas,
                        on_progress=self._on_progress,
                        **self._options,
                    )
                    return RangedPlan(plan, ranges)
                except BadInputError as error:
                    refusal = error
        raise UnsupportedError(f"it could not be tuned ({refusal})")

    def _ranges(
        self, arguments: Sequence[Any], exported: Mapping[str, Bounds], growth: int | None
    ) -> tuple[Bounds, ...]:
        """Without a known bound, a range ends at a power of `growth`. Without `growth`, it holds one size."""
        ranges = []
        for (name, bounds), size in zip(
            self._signature.bounds.items(), self._signature.sizes_in(arguments), strict=True
        ):
            if bounds is None or growth is None:
                ranges.append((size, size))
                continue
            low, high = max(bounds[0], exported[name][0], 1), min(bounds[1], exported[name][1])
            end = _LEAST_UPPER_END
            while end < size:
                end *= growth
            ranges.append((min(low, size), max(size, high if high <= _MOST_STATED_END else min(high, end))))
        return tuple(ranges)

    def _agrees(self, plan: Plan, arguments: Sequence[Any]) -> bool:
        allowed = max(_MOST_RELATIVE_ERROR, self._options.get("tolerance") or 0)
        for result, expected in zip(self.run(plan, arguments), self._module(*arguments), strict=True):
            if (result.shape, result.dtype) != (expected.shape, expected.dtype):
                return False
            finite = expected.isfinite()
            result, expected = result[finite].double(), expected[finite].double()
            if not (result - expected).norm() <= allowed * expected.norm() + 1e-5 * expected.numel() ** 0.5:
                return False
        return True


def _describe(module: torch.fx.GraphModule) -> str:
    """All that decides what the graph computes, other than its arguments' values."""
    parts = [str(torch.get_default_dtype())]
    for part in module.modules():
        if isinstance(part, torch.fx.GraphModule):
            held = [attrgetter(node.target)(part) for node in part.graph.find_nodes(op="get_attr")]
            parts += [part.code, digest_of(value for value in held if isinstance(value, torch.Tensor))]
        else:
            parts += [repr(part), digest_of(part.state_dict().values())]
    for value in map(example_of, module.graph.find_nodes(op="placeholder")):
        is_tensor = isinstance(value, torch.Tensor)
        parts.append(repr((value.dtype, value.shape, value.stride(), value.device) if is_tensor else value))
    return "\n".join(parts)
