"""Kernels built into programs of their own: under AddressSanitizer, and for each instruction set."""

import platform
import subprocess

import numpy as np
import pytest

from intarsia.backends import c
from intarsia.devices.cpu import INSTRUCTION_SETS, supports
from intarsia.graph.session import evaluate
from intarsia.kernels.c.emitter import arguments, emit
from intarsia.measure.compare import worst_difference
from tests.kernels.families import FAMILIES
from tests.support import programs
from tests.support.graphs import imported, random_feeds
from tests.support.kernels import cpu_target, whole_region
from tests.support.random_graphs import random_model

DRIVER = """
#include <stdio.h>
#include <stdlib.h>
int main(void) {{
  const size_t sizes[] = {{4, {sizes}}};
  enum {{ count = sizeof sizes / sizeof *sizes }};
  void *args[count];
  for (int i = 0; i < count; i++)
    if (fread(args[i] = malloc(sizes[i]), 1, sizes[i], stdin) != sizes[i]) return 1;
  {calls}
  for (int i = 0; i < count; i++) fwrite(args[i], 1, sizes[i], stdout), free(args[i]);
}}
"""


def assert_program_is_right(
    folder,
    region,
    layouts,
    schedule,
    isa,
    compiler,
    runner=(),
    portable=False,
    extensions=None,
    feeds=None,
    tolerance=2e-5,
):
    """Each buffer is an allocation of its exact size, and those that are not given start as NaNs.

    A `portable` program keeps the vector width of `isa`, but is built from instructions that any CPU has.
    """
    target, feeds = cpu_target(isa=isa, extensions=extensions), feeds or random_feeds(region)
    source = emit(c._cpu_region(region, layouts, target), schedule)
    buffers = arguments(source.program)
    calls = [
        f"for (long task = 0; task < {tasks}; task++) {prefix}{number}(args, task);"
        for prefix, counts in (("setup", source.setup_tasks), ("stage", source.stage_tasks))
        for number, tasks in enumerate(counts)
    ]
    text = source.text + DRIVER.format(sizes=", ".join(str(item.nbytes) for item in buffers), calls="\n".join(calls))
    flags = ("-DIX_EMULATED",) if portable else INSTRUCTION_SETS[isa].flags
    command = [*compiler, *c._FLAGS, *flags, "-xc", "-", "-o", folder / "kernel", "-lm"]
    subprocess.run(command, input=text.encode(), check=True)

    def order(name):
        return layouts.get(name, range(len(region.types[name].dims)))

    given = {**region.constants, **feeds}
    contents = [
        given[item.tensor].transpose(order(item.tensor)).tobytes()
        if item.role in ("input", "constant")
        else b"\xff" * item.nbytes
        for item in buffers
    ]
    run = subprocess.run([*runner, folder / "kernel"], input=b"".join([bytes(4), *contents]), capture_output=True)
    assert run.returncode == 0, run.stderr.decode()
    starts = np.cumsum([4, *(item.nbytes for item in buffers)])
    results = {
        item.tensor: np.frombuffer(run.stdout, item.dtype, item.size, start)
        .reshape(region.types[item.tensor].transposed(order(item.tensor)).dims)
        .transpose(np.argsort(order(item.tensor)))
        for item, start in zip(buffers, starts, strict=False)
        if item.role == "output"
    }
    found = worst_difference(results, evaluate(region, feeds))
    assert found.error <= tolerance, (found.detail, schedule)
    return results, source.text


def case_of(name, isa):
    if name not in FAMILIES:
        return whole_region(imported(random_model(name))), {}, {}
    make, option = FAMILIES[name]
    region, layouts = make(np.random.default_rng(0))
    offered = c.CBackend().schedules(region, layouts, cpu_target(isa=isa)).schedules
    return region, layouts, [schedule for schedule in offered if option in schedule][-1]


@pytest.mark.parametrize("name", [*FAMILIES, 100, 101, 102, 103])
def test_no_kernel_reaches_outside_its_buffers(tmp_path, name):
    isa = cpu_target().device.isa
    assert_program_is_right(tmp_path, *case_of(name, isa), isa, [programs.program("gcc"), "-fsanitize=address"])


@pytest.mark.parametrize("name", ["winograd", "attention", "depthwise"])
@pytest.mark.parametrize("isa", ["avx512", "avx2", "neon"])
def test_each_instruction_set(tmp_path, isa, name):
    """NEON is emulated on x86. No emulator has AVX-512, so an x86 set that this CPU lacks runs in portable form."""
    if isa == "neon" and platform.machine() != "aarch64":
        compiler, runner = [programs.program("aarch64-linux-gnu-gcc"), "-static"], [programs.program("qemu-aarch64")]
        assert_program_is_right(tmp_path, *case_of(name, isa), isa, compiler, runner)
    else:
        assert_program_is_right(tmp_path, *case_of(name, isa), isa, ["cc"], portable=not supports(isa))
