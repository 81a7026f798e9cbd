"""Writes a program as one C file. `intarsia.runtime.kernel` gives the calling convention."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from intarsia.kernels.c.loops import CpuRegion
from intarsia.kernels.c.stage import CpuProgram, CpuStage, TaskPrinter
from intarsia.kernels.c.templates import read_schedule
from intarsia.kernels.expr import Buffer
from intarsia.kernels.printer import C_TYPES


@dataclass(frozen=True)
class CSource:
    program: CpuProgram
    text: str
    setup_texts: list[str]  # the functions in `text` that fill the prepared buffers
    setup_tasks: list[int]  # for `setup0` and so on
    stage_tasks: list[int]  # for `stage0` and so on


def arguments(program: CpuProgram) -> list[Buffer]:
    """What `args` holds, after the status word. Setup uses only those that come before the inputs."""
    fixed = [*program.buffers("constant"), *program.buffers("prepared")]
    return [*fixed, *program.inputs, *program.outputs, *program.buffers("scratch")]


def emit(region: CpuRegion, options: Mapping[str, Any]) -> CSource:
    template, schedule = read_schedule(options)
    program, lanes = template.lower(region, schedule), region.isa.lanes
    tile = 1 << (schedule.tile or 2 * lanes).bit_length() - 1
    slots = {buffer: slot for slot, buffer in enumerate(arguments(program), 1)}
    helpers: dict[str, str] = {}
    parts = []

    def function(name: str, stage: CpuStage) -> int:
        own = {buffer: f"own{i}" for i, buffer in enumerate(stage.own_buffers)}
        printer = TaskPrinter(
            {buffer: f"p{slot}" for buffer, slot in slots.items()} | own, tile, region.threads, helpers
        )
        printer.line("int *const status __attribute__((unused)) = args[0];")
        for buffer in stage.buffers:
            pointer = f"{'const ' * (buffer not in stage.targets)}{C_TYPES[buffer.dtype]} *restrict const"
            printer.line(f"{pointer} {printer.buffers[buffer]} = args[{slots[buffer]}];")
        tasks = stage.emit(printer)
        parts.append(f"/* {tasks} task(s) */\nvoid {name}(void *const *args, long task) {{\n{printer.text}\n}}")
        return tasks

    setup = [function(f"setup{number}", nest) for number, nest in enumerate(program.setup)]
    setup_texts = parts.copy()
    stages = [function(f"stage{number}", stage) for number, stage in enumerate(program.stages)]
    vector = f"typedef float ix_vector __attribute__((vector_size({lanes * 4}), aligned(4), may_alias));"
    called = [f"static __attribute__((noinline)) void {name}{definition}" for definition, name in helpers.items()]
    return CSource(program, "\n\n".join([_prelude(), vector, *called, *parts]) + "\n", setup_texts, setup, stages)


@cache
def _prelude() -> str:
    return files(__package__).joinpath("prelude.h").read_text()
