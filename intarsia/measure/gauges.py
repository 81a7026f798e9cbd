"""Kernels whose work never changes, so that their times say what state a processor is in."""

from __future__ import annotations

from typing import NamedTuple

from intarsia.devices.cpu import instruction_set
from intarsia.devices.device import Target
from intarsia.kernels.toolchain import build_library
from intarsia.runtime.cpu.engine import CpuEngine, CpuLaunch
from intarsia.runtime.cpu.native import load_library

_CHAIN_STEPS = 1 << 19  # under a millisecond
_MULTIPLY_STEPS = 1 << 13
_MULTIPLY_TASKS = 16  # for each thread, so that a fast core takes over from a slow one as in any kernel

_SOURCE = """
typedef float vector __attribute__((vector_size(LANES * 4)));

void chain(void *const *args, long task) {
  unsigned long state = task;
  for (long steps = (long)args[0]; steps; steps--) {
    state = state * state + 1;
    __asm__ volatile("" : "+r"(state));
  }
}

void multiplies(void *const *args, long task) {
  volatile vector unknown = (vector){0} + 0.5f;
  vector half = unknown, sums[12];
  for (int n = 0; n < 12; n++) sums[n] = unknown;
  for (long steps = (long)args[0]; steps; steps--)
#pragma GCC unroll 12
    for (int n = 0; n < 12; n++) sums[n] = sums[n] * half + half;
  for (int n = 0; n < 12; n++) unknown = sums[n];
}
"""


class Reading(NamedTuple):
    chain_us: float  # each step waits for the last, so it slows only when a thread loses its core
    multiply_us: float  # fills the multipliers, so it also slows when another guest has the core's second thread


class Gauges:
    def __init__(self, engine: CpuEngine, target: Target) -> None:
        isa, threads = instruction_set(target.device), target.threads
        flags = ("-O2", "-ffp-contract=fast", f"-DLANES={isa.lanes}", *isa.flags)
        self._library = load_library(build_library(_SOURCE, flags))
        chain, multiplies = map(self._library.address, ("chain", "multiplies"))
        wake = CpuLaunch(chain, (_CHAIN_STEPS // 4,), threads)
        timed = (
            CpuLaunch(chain, (_CHAIN_STEPS,), threads),
            CpuLaunch(multiplies, (_MULTIPLY_STEPS,), _MULTIPLY_TASKS * threads),
        )
        self._segment = engine.segment([[launch] for launch in (wake, *timed)])

    def read(self) -> Reading:
        return Reading(*self._segment.profile()[1:])
