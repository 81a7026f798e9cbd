"""`torch.compile(model, backend="intarsia")`."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from intarsia.client.tuning import checked_options
from intarsia.errors import BadInputError, UnsupportedError
from intarsia.pytorch.outputs import split_outputs
from intarsia.pytorch.plan_cache import RangedPlan, covers
from intarsia.pytorch.signature import GraphSignature, example_of
from intarsia.pytorch.tuner import GraphTuner
from intarsia.pytorch.weights import WeightWatch
from intarsia.runtime.plan import FallbackWarning, Plan

_DECIDED_BY_PYTORCH = ("dims", "inputs", "state", "layouts", "device", "mesh")
_MOST_PLANS = 8  # of one graph with one set of weights
_MOST_SINGLE_USES = 3  # sets of weights in a row that served only one call


def compile_graph(
    module: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`options` are those of `intarsia.tune`. The graph is tuned in its first call, outside PyTorch's tracer."""
    options = dict(options or {})
    if mode:
        raise BadInputError(f"mode={mode!r} is a setting of Inductor; leave it out, or pass options={{'budget': 60}}")
    if decided := [name for name in _DECIDED_BY_PYTORCH if name in options]:
        raise BadInputError(f"the option {decided[0]!r} follows from the tensors of each call; leave it out")
    on_progress, frozen = options.pop("on_progress", lambda _: None), options.pop("frozen", False)
    if not isinstance(frozen, bool):
        raise BadInputError(f"the option 'frozen' is True or False, not {frozen!r}")
    checked_options({name: value for name, value in options.items() if name != "server"})
    tensors = [value for value in map(example_of, module.graph.nodes) if isinstance(value, torch.Tensor)]
    devices = {tensor.device for tensor in tensors} - {torch.device("cpu")}
    options["device"] = "cuda" if devices else "cpu"
    if not devices and not options.get("server"):
        options.setdefault("threads", torch.get_num_threads())
    if reason := _obstacle(module, tensors, devices):
        _warn(reason)
    else:
        compute, finish = split_outputs(module)
        if compute.graph.output_node().args[0]:
            signature = GraphSignature(compute.graph)
            return TunedGraph(module, finish, signature, GraphTuner(compute, signature, options, on_progress), frozen)
    unchanged: Callable[..., Any] = module.forward
    return unchanged


def _obstacle(module: torch.fx.GraphModule, tensors: Sequence[torch.Tensor], devices: set[torch.device]) -> str | None:
    results = map(example_of, module.graph.output_node().all_input_nodes)
    switches = [
        node.args[0] for node in module.graph.nodes if getattr(node.target, "__name__", "") == "_set_grad_enabled"
    ]
    if any(getattr(result, "grad_fn", None) is not None for result in results):
        return "it needs gradients; for inference, call the model under torch.no_grad() or torch.inference_mode()"
    if switches and switches[-1] != torch.is_grad_enabled():
        return "it switches gradients on or off for the code that follows it"
    if devices - {torch.device("cuda", 0)}:
        return f"it has tensors on {', '.join(sorted(map(str, devices)))}, and not only on the CPU or the first GPU"
    if torch.is_autocast_enabled("cuda" if devices else "cpu"):
        return "it is under torch.autocast; pass options={'precision': 'bf16'} or 'fp16' instead"
    if any(tensor.layout != torch.strided or tensor.is_nested or tensor.is_complex() for tensor in tensors):
        return "it has sparse, nested or complex tensors"
    return None


def _warn(reason: str) -> None:
    warnings.warn(f"Intarsia leaves a graph to PyTorch, because {reason}", FallbackWarning, stacklevel=2)


@dataclass
class _WeightSet:
    watch: WeightWatch
    plans: list[tuple[str, RangedPlan]] = field(default_factory=list)  # each with the numbers that it was tuned for
    reused: bool = False


class TunedGraph:
    """Runs each call on a plan that was tuned for its weights, sizes and numbers."""

    def __init__(
        self,
        original: torch.fx.GraphModule,
        finish: torch.fx.GraphModule,
        signature: GraphSignature,
        tuner: GraphTuner,
        frozen: bool,
    ) -> None:
        self._original, self._finish, self._signature, self._tuner = original, finish.forward, signature, tuner
        self._frozen = frozen
        self._weight_sets: dict[tuple[int, ...], _WeightSet] = {}
        self._lock = threading.Lock()
        self._refused = False
        self._single_uses = 0

    def __call__(self, *arguments: Any) -> Any:
        with self._lock:
            plan = None if self._refused else self._plan_or_warning(arguments)
        if plan is not None:
            try:
                return self._finish(*arguments, *self._tuner.run(plan, arguments))
            except BadInputError:  # such as an index out of range, for which the caller expects PyTorch's error
                pass
        return self._original(*arguments)

    def _plan_or_warning(self, arguments: Sequence[Any]) -> Plan | None:
        try:
            return self._plan(arguments)
        except UnsupportedError as error:
            self._refused = True
            self._weight_sets.clear()
            _warn(str(error))
            return None

    def _plan(self, arguments: Sequence[Any]) -> Plan:
        weights = self._weight_set([arguments[place] for place in self._signature.weights])
        numbers, sizes = self._signature.numbers_in(arguments), self._signature.sizes_in(arguments)
        for tuned_numbers, tuned in weights.plans:
            if tuned_numbers == numbers and covers(tuned.ranges, sizes):
                return tuned.plan
        if len(weights.plans) == _MOST_PLANS:
            raise UnsupportedError(f"its numbers or sizes keep changing, and it has had {_MOST_PLANS} plans already")
        tuned = self._tuner.plan_for(arguments, weights.watch.digest)
        weights.plans.append((numbers, tuned))
        return tuned.plan

    def _weight_set(self, weights: Sequence[torch.Tensor]) -> _WeightSet:
        """PyTorch gives one graph to all modules of a class, such as a model's layers, so there may be many."""
        key = tuple(map(id, weights))
        known = self._weight_sets.get(key)
        if known is not None and known.watch.unchanged(weights):
            known.reused = True
            return known
        outdated = [other for other, each in self._weight_sets.items() if other == key or each.watch.abandoned]
        if outdated:
            reused = any(self._weight_sets[other].reused for other in outdated)
            self._single_uses = 0 if reused else self._single_uses + 1
            if self._single_uses == _MOST_SINGLE_USES:
                raise UnsupportedError("its weights change after every call")
        watch = WeightWatch(weights, self._frozen)
        plans = next((each.plans for each in self._weight_sets.values() if each.watch.digest == watch.digest), [])
        for other in outdated:
            del self._weight_sets[other]
        return self._weight_sets.setdefault(key, _WeightSet(watch, plans))
