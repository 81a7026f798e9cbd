"""The emulator passes a correct kernel, and catches each kind of bug planted in it."""

import numpy as np
import pytest

from tests.cuda.emulator import Emulator, KernelFaultError, Launch

# Each of 64 threads sums four values; the block's total goes to every element of the result.
CORRECT = """
struct alignas(16) Four { float lane[4]; };
extern "C" __global__ void total(float* result, const float* values) {
  __shared__ float partial[2];
  const Four four = *reinterpret_cast<const Four*>(&values[threadIdx.x * 4]);
  float sum = four.lane[0] + four.lane[1] + four.lane[2] + four.lane[3];
  for (int distance = 16; distance; distance /= 2) sum += __shfl_xor_sync(0xffffffffu, sum, distance);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
  __syncthreads(); // written
  sum = partial[0] + partial[1];
  __syncthreads(); // read
  if (threadIdx.x == 0) partial[0] = 0;
  result[threadIdx.x] = sum;
}
"""
FAULTS = {
    "global overrun": ("result[threadIdx.x]", "result[threadIdx.x + 1]", "heap-buffer-overflow"),
    "shared overrun": ("partial[2];", "partial[1];", "out of bounds"),
    "misaligned vector": ("threadIdx.x * 4]", "threadIdx.x * 2]", "misaligned"),
    "divergent barrier": ("__syncthreads(); // read", "if (threadIdx.x < 32) __syncthreads();", "barrier misses"),
    "absent lanes": ("  for (int", "  if (threadIdx.x % 32 < 16) for (int", "shuffle misses"),
    "index overflow": ("result[threadIdx.x]", "result[int(threadIdx.x) * 0x40000000 * 4]", "overflow"),
}
WRONG_ANSWERS = {
    "no barrier after the write": (
        "__syncthreads(); // written\n  sum = partial[0] + partial[1];\n  __syncthreads();",
        "sum = partial[0] + partial[1];\n  __syncthreads();",
    ),
    "no barrier after the read": ("__syncthreads(); // read", ""),
    "unwritten result": ("  result[", "  if (threadIdx.x < 63) result["),
}
VALUES = np.arange(256, dtype=np.float32)
NAMES = ["correct", *FAULTS, *WRONG_ANSWERS]


@pytest.fixture(scope="module")
def run():
    edits = [*FAULTS.values(), *WRONG_ANSWERS.values()]
    assert all(CORRECT.count(edit[0]) == 1 for edit in edits)
    emulator = Emulator([CORRECT, *(CORRECT.replace(*edit[:2]) for edit in edits)])

    def run(name, reverse):
        launch = Launch(NAMES.index(name), "total", 1, 64, [(0, 0), (1, 0)])
        buffers = [np.full(64, np.nan, np.float32).tobytes(), VALUES.tobytes()]
        return np.frombuffer(emulator.run(buffers, [launch], reverse)[0], np.float32)

    return run


@pytest.mark.parametrize("reverse", [False, True])
def test_a_correct_kernel_passes(run, reverse):
    assert (run("correct", reverse) == VALUES.sum()).all()


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_stops_the_kernel(run, name):
    with pytest.raises(KernelFaultError, match=FAULTS[name][2]):
        run(name, reverse=False)


@pytest.mark.parametrize("name", WRONG_ANSWERS)
def test_a_silent_bug_gives_a_wrong_answer_in_some_order(run, name):
    assert not all((run(name, reverse) == VALUES.sum()).all() for reverse in (False, True))


def test_a_race_that_one_order_hides_shows_in_the_other(run):
    assert (run("no barrier after the read", reverse=True) == VALUES.sum()).all()
    assert (run("no barrier after the read", reverse=False) != VALUES.sum()).any()
