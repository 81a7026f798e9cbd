"""`intarsia inspect`."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from intarsia_cli.arguments import JsonOption, readable_file
from intarsia_cli.terminal import errors_as_json, printable

if TYPE_CHECKING:
    from intarsia.graph.types import ValueType
    from intarsia.runtime.manifest import Manifest, MeasuredLatency, Variant


def inspect(
    plan: Annotated[Path, typer.Argument(metavar="PLAN", help="From `intarsia tune`.")], as_json: JsonOption = False
) -> None:
    """Show a plan's inputs, outputs, sizes, device, backends and measured speed-up. It runs none of its code."""
    from intarsia.runtime.file import read_plan

    with errors_as_json(as_json):
        facts = _facts(read_plan(readable_file(plan, "the plan")))
    print(json.dumps(facts) if as_json else printable("\n".join(_lines(facts))))


def _facts(plan: Manifest) -> dict[str, Any]:
    def port(known: ValueType) -> dict[str, Any]:
        return {"dtype": None if known.dtype is None else known.dtype.name, "shape": known.shape}

    latencies = plan.latencies or [None] * len(plan.variants)
    return {
        **asdict(plan.target),
        "inputs": {name: port(known) for name, known in plan.inputs.items()},
        "outputs": {name: port(known) for name, known in plan.output_types.items()},
        "ranges": plan.ranges,
        "state": {pair.input: pair.output for pair in plan.state},
        "sizes": [_size(plan, *each) for each in zip(plan.variants, latencies, strict=True)],
    }


def _size(plan: Manifest, variant: Variant, measured: MeasuredLatency | None) -> dict[str, Any]:
    from intarsia.graph.sizes import highest, lowest
    from intarsia.runtime.program import DeviceProgram

    programs = [variant.program] if isinstance(variant.program, DeviceProgram) else variant.program.stages
    baselines = measured.baselines.items() if measured else ()
    return {
        "shapes": {
            name: [size if isinstance(size, int) else f"{lowest(size)}..{highest(size)}" for size in shape]
            for name, shape in zip(plan.inputs, variant.guard.shapes, strict=True)
        },
        "backends": Counter(step.backend for program in programs for step in program.steps),
        "dims": measured.dims if measured else {},
        "latency_us": measured.latency_us if measured else None,
        "speedups": {name: latency / measured.latency_us for name, latency in baselines if latency and measured},
    }


def _lines(facts: dict[str, Any]) -> list[str]:
    from intarsia_cli.report import duration

    def axes(shape: Any) -> str:
        return "[...]" if shape is None else f"[{', '.join('?' if size is None else str(size) for size in shape)}]"

    device, state = facts["device"], facts["state"]
    lines = [f"Device: {device['model']} ({device['isa']}), {facts['threads']} thread(s), {facts['precision']}"]
    for side in ("inputs", "outputs"):
        lines.append(f"{side.capitalize()}:")
        for name, port in facts[side].items():
            kept = f", state from {state[name]}" if side == "inputs" and name in state else ""
            lines.append(f"  {name}: {port['dtype'] or 'non-tensor'} {axes(port['shape'])}{kept}")
    if facts["ranges"]:
        lines.append("Ranges: " + ", ".join(f"{name}={low}..{high}" for name, (low, high) in facts["ranges"].items()))
    for number, size in enumerate(facts["sizes"], 1):
        shapes = ", ".join(f"{name} {axes(shape)}" for name, shape in size["shapes"].items() if name not in state)
        steps = ", ".join(f"{count} in {backend}" for backend, count in size["backends"].items())
        where = "".join(f", {name}={value}" for name, value in size["dims"].items())
        lines += [f"Size {number}: {shapes}", f"  Steps: {steps or 'none'}"]
        lines.append(f"  Measured latency: {duration(size['latency_us']) or 'not recorded'}{where}")
        lines += [f"  Speed-up over {name}: {speedup:.2f}x" for name, speedup in size["speedups"].items()]
    return lines
