"""Ranged kernels stay inside their buffers at every size, under AddressSanitizer."""

import random
import subprocess

import pytest

from intarsia.backends import c
from intarsia.kernels.c.emitter import arguments, emit, offsets
from intarsia.kernels.expr import INT64, Buffer
from tests.ranges.models import OpenGraph, imported, random_open_model
from tests.support import programs
from tests.support.kernels import cpu_target, whole_region

DRIVER = """
#include <stdlib.h>
int main(void) {{
  {loops} {{
    const long table[] = {{{table}}}, sizes[] = {{4, {sizes}}}, added[] = {{0, {added}}};
    enum {{ count = sizeof sizes / sizeof *sizes }};
    void *args[count];
    for (int i = 0; i < count; i++) args[i] = (char *)calloc(sizes[i], 1) - added[i];
    __builtin_memcpy(args[{table_slot}], table, sizeof table);
    {calls}
    for (int i = 0; i < count; i++) free((char *)args[i] + added[i]);
  }}
}}
"""


def attention():
    g = OpenGraph(0)
    query, key, value = (g.input(("a", 2, length, 16)) for length in "bcc")
    scores = g.add("MatMul", [query, g.add("Transpose", [key], perm=[0, 1, 3, 2])])
    return g.model(g.add("MatMul", [g.add("Softmax", [scores]), value]))


def convolution():
    g = OpenGraph(0)
    return g.model(g.add("Conv", [g.input(("a", 16, "b", "c")), g.weight(16, 16, 3, 3)], pads=[1] * 4))


FAMILIES = {"strip": attention, "winograd": convolution}


@pytest.mark.parametrize("case", [*FAMILIES, 0, 2, 3])
def test_no_kernel_reaches_outside_its_buffers(tmp_path, case):
    model = FAMILIES[case]() if case in FAMILIES else random_open_model(case)
    region, target = whole_region(imported(model, {"a": "1..2", "b": "1..33", "c": "1..18"})), cpu_target()
    offered = c.CBackend().schedules(region, {}, target).schedules
    schedule = random.Random(case).choice([each for each in offered if case not in FAMILIES or each.get(case)])
    source, symbols = emit(c._cpu_region(region, {}, target), schedule), region.symbols
    table, scratch = Buffer("input", INT64, symbols[-1].number + 1), source.program.buffers("scratch")
    buffers = arguments(source.program, [table])
    # A kernel itself adds the offsets that depend on sizes.
    added = {item: at for item, at in zip(scratch, offsets(scratch), strict=False) if not isinstance(at, int)}
    driver = DRIVER.format(
        loops="".join(f"for (long {n} = {n.low}; {n} <= {n.high}; {n}++)" for n in symbols),
        table=", ".join(f"[{n.number}] = {n}" for n in symbols),
        sizes=", ".join(str(item.nbytes) for item in buffers),
        added=", ".join(str(added.get(item, 0)) for item in buffers),
        table_slot=1 + buffers.index(table),
        calls="\n".join(
            f"for (long task = 0; task < {tasks}; task++) {prefix}{number}(args, task);"
            for prefix, counts in (("setup", source.setup_tasks), ("stage", source.stage_tasks))
            for number, tasks in enumerate(counts)
        ),
    )
    compiler = [programs.program("gcc"), "-fsanitize=address", *c._flags(target.device)]
    subprocess.run(
        [*compiler, "-xc", "-", "-o", tmp_path / "kernel", "-lm"], input=(source.text + driver).encode(), check=True
    )
    run = subprocess.run([tmp_path / "kernel"], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
