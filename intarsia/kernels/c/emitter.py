"""Writes a program as one C file. Each stage is a function `void f(void *const *args, long task)`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files

from intarsia.kernels.c.bundle import Bundle
from intarsia.kernels.c.fusion import Pipeline
from intarsia.kernels.c.loops import LoopSchedule, emit_nest
from intarsia.kernels.c.product import Product
from intarsia.kernels.c.stencil import Stencil, emit_stencil
from intarsia.kernels.c.tiles import Grid, emit_product
from intarsia.kernels.c.transform import Transform, emit_transform
from intarsia.kernels.expr import Buffer
from intarsia.kernels.nest import LoopProgram, Nest, Stage
from intarsia.kernels.printer import C_TYPES, Dialect, Printer

_DIALECT = Dialect(index_type="long", double_prefix="__builtin_", infinity="__builtin_inff()", nan='__builtin_nanf("")')


@dataclass(frozen=True)
class CSource:
    text: str
    setup_text: str  # the part of `text` that fills the prepared buffers
    setup_tasks: list[int]  # for `setup0` and so on
    stage_tasks: list[int]  # for `stage0` and so on


def arguments(program: LoopProgram) -> list[Buffer]:
    """What `args` holds, after the status word. Setup uses only those that come before the inputs."""
    fixed = [*program.buffers("constant"), *program.buffers("prepared")]
    return [*fixed, *program.inputs, *program.outputs, *program.buffers("scratch")]


def emit(program: LoopProgram, schedule: LoopSchedule, lanes: int, threads: int) -> CSource:
    slots = {buffer: slot for slot, buffer in enumerate(arguments(program), 1)}
    parts = [_prelude(), f"typedef float ix_vector __attribute__((vector_size({lanes * 4}), aligned(4), may_alias));"]

    def body(printer: Printer, name: str, stage: Stage, loops: LoopSchedule, team: int) -> int:
        if isinstance(stage, Product):
            helpers, tasks = emit_product(printer, stage, name, team)
            parts.extend(helpers)
            return tasks
        if isinstance(stage, Transform):
            return emit_transform(printer, stage, loops)
        if isinstance(stage, Stencil):
            return emit_stencil(printer, stage, loops)
        if isinstance(stage, Nest):
            return emit_nest(printer, stage, loops)
        if isinstance(stage, Bundle):
            printer.line("const long any_task = task;")
            first = 0
            for number, product in enumerate(stage.products):
                stop = first + Grid.of(product, team).tasks
                with printer.block(f"if ({first} <= any_task && any_task < {stop})"):
                    printer.line(f"const long task = any_task - {first};")
                    body(printer, f"{name}_{number}", product, loops, team)
                first = stop
            return first
        assert isinstance(stage, Pipeline)
        for buffer in stage.own_buffers:
            printer.line(
                f"{C_TYPES[buffer.dtype]} {printer.buffers[buffer]}[{buffer.size}] __attribute__((aligned(64)));"
            )
        printer.define(stage.strip, "task")
        for number, link in enumerate(stage.stages):
            with printer.block():
                printer.line("const long task = 0;")
                body(printer, f"{name}_{number}", link, replace(loops, tasks=1), 1)
        return stage.strip.extent

    def function(name: str, stage: Stage) -> int:
        own = {buffer: f"own{i}" for i, buffer in enumerate(stage.own_buffers if isinstance(stage, Pipeline) else ())}
        printer = Printer(_DIALECT, {buffer: f"p{slot}" for buffer, slot in slots.items()} | own)
        printer.line("int *const status __attribute__((unused)) = args[0];")
        written = stage.targets if isinstance(stage, Bundle) else stage.buffers[:1]
        for buffer in stage.buffers:
            pointer = f"{'const ' * (buffer not in written)}{C_TYPES[buffer.dtype]} *restrict const"
            printer.line(f"{pointer} {printer.buffers[buffer]} = args[{slots[buffer]}];")
        tasks = body(printer, name, stage, schedule, threads)
        parts.append(f"/* {tasks} task(s) */\nvoid {name}(void *const *args, long task) {{\n{printer.text}\n}}")
        return tasks

    setup = [function(f"setup{number}", nest) for number, nest in enumerate(program.setup)]
    setup_text = "".join(parts[len(parts) - len(setup) :])
    stages = [function(f"stage{number}", stage) for number, stage in enumerate(program.stages)]
    return CSource("\n\n".join(parts) + "\n", setup_text, setup, stages)


@cache
def _prelude() -> str:
    return files(__package__).joinpath("prelude.h").read_text()
