"""Times `torch.compile(backend="intarsia")` against eager PyTorch, and Inductor with max-autotune and freezing.

All are called as a user calls them, in one interleaved run. For images, each rival's faster memory format counts.
"""

from __future__ import annotations

import argparse
import os
import tempfile
import time
import warnings
from copy import deepcopy
from functools import partial
from typing import Any

import torch
import torch._inductor.config

import intarsia
from benchmarks.networks import NETWORKS
from benchmarks.peers import ROUNDS, Runner, interleave
from benchmarks.tables import table

TARGET = 1.5
_SUITE = ("minilm", "bert-base", "resnet50")
_TINY = {"hidden_size": 24, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}


def _rivals(module: Any, inputs: tuple[Any, ...]) -> dict[tuple[str, str], Runner]:
    forms = {"plain": (module, inputs)}
    if all(tensor.ndim == 4 for tensor in inputs):
        last = {"memory_format": torch.channels_last}
        forms["channels last"] = deepcopy(module).to(**last), tuple(tensor.to(**last) for tensor in inputs)
    runners = {}
    for form, (model, tensors) in forms.items():
        runners["eager", form] = partial(model, *tensors)
        # Freezing makes Dynamo guard on each weight's address, so it is on only while Inductor compiles.
        with torch._inductor.config.patch(freezing=True):
            runners["inductor", form] = partial(torch.compile(deepcopy(model), mode="max-autotune"), *tensors)
            runners["inductor", form]()
    return runners


@torch.no_grad()
def measure(name: str, rounds: int, budget: float | None) -> dict[str, object]:
    torch.compiler.reset()
    network = NETWORKS["minilm" if name == "tiny" else name]
    module, inputs = network.seeded(**_TINY if name == "tiny" else {}), network.sample(1)
    ours = partial(torch.compile(module, backend="intarsia", options={"budget": budget}), *inputs)
    start = time.perf_counter()
    result = ours()
    first_call = time.perf_counter() - start
    expected = module(*inputs)
    rivals = _rivals(module, inputs)
    with torch.compiler.set_stance("fail_on_recompile"):
        times = interleave({"intarsia": ours} | {" ".join(key): runner for key, runner in rivals.items()}, rounds)
    eager, inductor = (min(times[key] for key in times if key.startswith(rival)) for rival in ("eager", "inductor"))
    speedup = min(eager, inductor) / times["intarsia"]
    return {
        "Model": name,
        "Intarsia (ms)": f"{times['intarsia'] / 1000:.2f}",
        "Eager (ms)": f"{eager / 1000:.2f}",
        "Inductor (ms)": f"{inductor / 1000:.2f}",
        "Speed-up": f"{speedup:.2f}",
        f"At least {TARGET}": "yes" if speedup >= TARGET else "no",
        "Relative error": f"{(result - expected).abs().max() / expected.abs().max():.1e}",
        "First call (s)": f"{first_call:.0f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=_SUITE, help="`tiny` only checks that the benchmark works")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--budget", type=float, help="seconds of measuring for each model; default: no limit")
    parser.add_argument("--home", help="an INTARSIA_HOME whose costs and plans are reused; default: an empty one")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in (*NETWORKS, "tiny")]:
        parser.error(f"no model is named {unknown[0]!r}; there are: {', '.join(NETWORKS)}, tiny")
    torch.set_num_threads(arguments.threads)
    warnings.simplefilter("error", intarsia.FallbackWarning)  # or PyTorch would be timed under Intarsia's name
    with tempfile.TemporaryDirectory() as folder:
        os.environ["INTARSIA_HOME"] = arguments.home or folder
        print(table([measure(name, arguments.rounds, arguments.budget) for name in arguments.names]))


if __name__ == "__main__":
    main()
