"""A driver library that accepts every call and does nothing. cuDNN's run-time engines refuse to plan without one.

Load it only in a process of its own, where CuPy will not meet it. As a script, this prints the plans that the real
cuDNN then offers for each attention, and has it compile one.
"""

import json
import re
import subprocess
from pathlib import Path

import pytest
from cuda.pathfinder import find_nvidia_header_directory

from intarsia.backends.cuda.cudnn.attention import match_attention
from intarsia.runtime.cuda.cudnn import library
from tests.cuda.library_cases import ATTENTIONS
from tests.cuda.simulated import cudnn
from tests.cuda.support import retyped

_ANSWERS = {
    "cuInit": "() { return 100; }",  # no device, so the CUDA runtime leaves it alone
    "cuDriverGetVersion": "(int *version) { *version = 13000; return 0; }",
    "cuLibraryGetKernel": "(void **kernel) { *kernel = kernel; return 0; }",
    "cuKernelGetFunction": "(void **function) { *function = function; return 0; }",
}
_LEFT_OUT = ("cuGetProcAddress", "cuGetExportTable")  # their callers would follow the pointers that they give


def build_driver(folder):
    header = (Path(find_nvidia_header_directory("cudart")) / "cuda.h").read_text()
    names = {name for name in re.findall(r"\bcu[A-Z]\w+", header) if not name.startswith(_LEFT_OUT)}
    source = "\n".join(f"int {name}{_ANSWERS.get(name, '() { return 0; }')}" for name in sorted(names))
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "libcuda.so.1"], input=source.encode(), check=True
    )


if __name__ == "__main__":
    cudnn.plan_without_a_card(pytest.MonkeyPatch())
    planners = {
        f"{name}, {dtype}": library._CudnnPlanner(match_attention(retyped(make(), dtype), {}).attention, handle=0)
        for name, make in ATTENTIONS.items()
        for dtype in ("float16", "bfloat16")
    }
    first = next(iter(planners.values()))
    first.build(next(iter(first.positions)))
    print(json.dumps({name: list(planner.positions) for name, planner in planners.items()}))
