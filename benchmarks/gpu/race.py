"""Times a saved plan against PyTorch in one interleaved run, and prints JSON.

Every runner takes the model's own inputs on the device, computes at the plan's precision, gives float32 results on
the device, and is waited for. On a CPU, which only rehearses this, eager PyTorch has no graph to replay.
"""

from __future__ import annotations

import argparse
import copy
import json
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch._inductor.config

import intarsia
from benchmarks.gpu.torch_graph import TorchGraph
from benchmarks.gpu.tuning import inputs_of, plan_of
from benchmarks.networks import NETWORKS
from benchmarks.peers import interleave
from intarsia.frontend.files import read_arrays
from intarsia.frontend.importer import import_model
from intarsia.measure.compare import DEFAULT_TOLERANCES, difference

_TYPES = {"fp32": torch.float32, "tf32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_WARM_UP_RUNS = 3  # cuDNN picks its algorithms, and torch.compile records its graph

Runner = Callable[[], Any]


class _AtPrecision(torch.nn.Module):
    def __init__(self, module: Any, dtype: Any, channels_last: bool) -> None:
        super().__init__()
        self._options = {"dtype": dtype, **({"memory_format": torch.channels_last} if channels_last else {})}
        self.module = copy.deepcopy(module).to(**self._options)

    def forward(self, *inputs: Any) -> Any:
        return self.module(*[x.to(**self._options) if x.is_floating_point() else x for x in inputs]).float()


def _eager(module: Any, inputs: list[Any]) -> Runner:
    if not inputs[0].is_cuda:
        return lambda: module(*inputs)
    # As in PyTorch's notes on CUDA graphs: warm up on a side stream, then capture over fixed inputs.
    fixed, side, graph = [x.clone() for x in inputs], torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(_WARM_UP_RUNS):
            module(*fixed)
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        output = module(*fixed)

    def replay(_weights: Any = module) -> Any:
        for target, source in zip(fixed, inputs, strict=True):
            target.copy_(source)
        graph.replay()
        return output

    return replay


def _compiled(module: Any, inputs: list[Any]) -> Runner:
    # It then folds batch normalisations and reorders weights, as a plan does. Dynamo reads only this global setting.
    torch._inductor.config.freezing = True
    compiled = torch.compile(module, mode="max-autotune", dynamic=False)

    def run() -> Any:
        torch.compiler.cudagraph_mark_step_begin()
        return compiled(*inputs)

    return run


def _plan(path: Path, arrays: dict[str, Any], device: str) -> Runner:
    plan = intarsia.load_plan(path)
    if device == "cuda":
        import cupy

        arrays = {name: cupy.asarray(value) for name, value in arrays.items()}
    return lambda: next(iter(plan.run(arrays).values()))


def _waited_for(runner: Runner, device: str) -> Runner:
    def run() -> Any:
        result = runner()
        if device == "cuda":
            torch.cuda.synchronize()  # every stream of the device, CuPy's too
        return result

    return run


@torch.no_grad()
def race(name: str, model: Path, device: str, precision: str, rounds: int) -> dict[str, Any]:
    graph, arrays = import_model(model, {}), read_arrays(inputs_of(model))
    module = (NETWORKS[name].seeded() if name in NETWORKS else TorchGraph(graph)).to(device)
    inputs = [torch.tensor(arrays[name], device=device) for name in graph.inputs]
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    expected = module(*inputs).cpu().numpy()
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    torch.backends.cudnn.benchmark = True

    images, dtype = inputs[0].ndim == 4, _TYPES[precision]
    makers: dict[str, Callable[[], Runner]] = {
        "plan": lambda: _plan(plan_of(model, precision), arrays, device),
        "compile": lambda: _compiled(_AtPrecision(module, dtype, images), inputs),
        "eager": lambda: _eager(_AtPrecision(module, dtype, False), inputs),
    }
    if images:
        makers["eager channels last"] = lambda: _eager(_AtPrecision(module, dtype, True), inputs)
    runners, errors, problems = {}, {}, []
    for label, make in makers.items():
        try:
            runner = _waited_for(make(), device)
            for _ in range(_WARM_UP_RUNS):
                runner()
            errors[label] = difference(torch.from_dlpack(runner()).cpu().numpy(), expected).error
            runners[label] = runner
        except Exception:  # the others are still worth their time on the card
            traceback.print_exc()
            problems.append(f"{label} failed")
    if not errors.get("plan", 0) <= DEFAULT_TOLERANCES[precision]:
        problems.append("the plan disagrees with PyTorch in float32")
    times = interleave(runners, rounds)
    return {"times_us": times, "errors": errors, "torch": torch.__version__, "problem": ", ".join(problems)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("model", type=Path)
    parser.add_argument("device", choices=("cpu", "cuda"))
    parser.add_argument("precision", choices=_TYPES)
    parser.add_argument("--rounds", type=int, default=7)
    print(json.dumps(race(**vars(parser.parse_args()))))


if __name__ == "__main__":
    main()
