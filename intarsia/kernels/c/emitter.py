"""Writes a program as one C file. `intarsia.runtime.kernel` gives the calling convention."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from intarsia.graph.sizes import Extent, Size, Symbol, ceiling
from intarsia.kernels.c.loops import CpuRegion
from intarsia.kernels.c.stage import CpuProgram, CpuStage, TaskPrinter
from intarsia.kernels.c.templates import read_schedule
from intarsia.kernels.expr import INT64, Buffer
from intarsia.kernels.printer import C_TYPES
from intarsia.runtime.engine import ALIGNMENT

_NARROW_NAMES = re.compile(r"\bix_(ints|words|widen|quantise)")


@dataclass(frozen=True)
class CSource:
    program: CpuProgram
    text: str
    setup_texts: list[str]  # the functions in `text` that fill the prepared buffers
    setup_tasks: list[Extent]  # for `setup0` and so on
    stage_tasks: list[Extent]  # for `stage0` and so on


def arguments(program: CpuProgram, sizes: Sequence[Buffer] = ()) -> list[Buffer]:
    """What `args` holds, after the status word. Setup uses only those that come before the inputs."""
    fixed = [*program.buffers("constant"), *program.buffers("prepared")]
    return [*fixed, *program.inputs, *sizes, *program.outputs, *program.buffers("scratch")]


def offsets(buffers: Sequence[Buffer]) -> list[Extent]:
    """Where each buffer starts in a shared block, and then the block's size."""
    sizes = (ceiling(buffer.nbytes, ALIGNMENT) * ALIGNMENT for buffer in buffers)
    return list(itertools.accumulate(sizes, initial=0))


def emit(region: CpuRegion, options: Mapping[str, Any]) -> CSource:
    template, schedule = read_schedule(options)
    program, lanes, symbols = template.lower(region, schedule), region.isa.lanes, region.graph.symbols
    table = Buffer("input", INT64, 0)
    slots = {buffer: slot for slot, buffer in enumerate(arguments(program, [table] * bool(symbols)), 1)}
    scratch = dict(zip(program.buffers("scratch"), offsets(program.buffers("scratch")), strict=False))
    helpers: dict[str, str] = {}
    parts = []

    def function(name: str, stage: CpuStage, tile: int, sizes: Sequence[Symbol]) -> Extent:
        own = {buffer: f"own{i}" for i, buffer in enumerate(stage.own_buffers)}
        printer = TaskPrinter(
            {buffer: f"p{slot}" for buffer, slot in slots.items()} | own, tile, region.threads, helpers
        )
        if stage.kept_input:
            printer.line(f"if (args[{slots[stage.kept_input]}] == args[{slots[stage.targets[0]]}]) return;")
        printer.line("int *const status __attribute__((unused)) = args[0];")
        for symbol in sizes:
            printer.line(
                f"const long {symbol} __attribute__((unused)) = ((long *)args[{slots[table]}])[{symbol.number}];"
            )
        for buffer in stage.buffers:
            pointer = f"{'const ' * (buffer not in stage.targets)}{C_TYPES[buffer.dtype]} *restrict const"
            address = f"args[{slots[buffer]}]"
            if isinstance(scratch.get(buffer), Size):
                address = f"(void *)((char *){address} + {scratch[buffer]})"
            printer.line(f"{pointer} {printer.buffers[buffer]} = {address};")
        tasks = stage.emit(printer)
        parts.append(f"/* {tasks} task(s) */\nvoid {name}(void *const *args, long task) {{\n{printer.text}\n}}")
        return tasks

    # Setup ignores the schedule's tile, so that kernels which pack alike are seen to.
    setup = [function(f"setup{number}", nest, 2 * lanes, ()) for number, nest in enumerate(program.setup)]
    setup_texts, tile = parts.copy(), 1 << (schedule.tile or 2 * lanes).bit_length() - 1
    stages = [function(f"stage{number}", stage, tile, symbols) for number, stage in enumerate(program.stages)]
    vector = f"typedef float ix_vector __attribute__((vector_size({lanes * 4}), aligned(4), may_alias));"
    called = [f"static __attribute__((noinline)) void {name}{definition}" for definition, name in helpers.items()]
    narrow = [_header("narrow.h")] if any(map(_NARROW_NAMES.search, [*called, *parts])) else []
    return CSource(
        program,
        "\n\n".join([_header("prelude.h"), vector, *narrow, *called, *parts]) + "\n",
        setup_texts,
        setup,
        stages,
    )


@cache
def _header(name: str) -> str:
    return files(__package__).joinpath(name).read_text()
