"""Runs CUDA C on the CPU, under AddressSanitizer and UndefinedBehaviorSanitizer. It checks results, never speed."""

import re
import struct
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tests.support.programs import program

_HERE = Path(__file__).parent
_FLAGS = [
    *("-std=c++17", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-fno-strict-aliasing"),
    f"-I{_HERE}",
]
_KERNEL = re.compile(r"__global__ void (?:__launch_bounds__\(\d+\) )?(\w+)\(([^)]*)\) \{(.*?)^\}", re.S | re.M)


class KernelFaultError(AssertionError):
    """A sanitizer or the scheduler stopped a kernel."""


@dataclass(frozen=True)
class Launch:
    file: int
    function: str
    grid: int
    block: int
    arguments: list  # of (buffer, offset in bytes)


def _compile(*arguments):
    done = subprocess.run([program("g++"), *_FLAGS, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@cache
def _scheduler_folder():
    folder = tempfile.TemporaryDirectory(prefix="emulator")
    _compile("-O1", "-c", _HERE / "scheduler.cpp", "-o", Path(folder.name) / "scheduler.o")
    return folder


class Emulator:
    """One executable that holds the kernels of several source files."""

    def __init__(self, sources):
        self._folder = tempfile.TemporaryDirectory(prefix="emulator")
        self._executable = Path(self._folder.name) / "kernels"
        self._numbers = {}
        parts, table = ['#include "device.h"'], []
        for file, source in enumerate(sources):
            parts.append(f"namespace file{file} {{\n" + source.replace('extern "C" ', "") + "\n}")
            for name, parameters, body in _KERNEL.findall(source):
                count = parameters.count(",") + 1
                arguments = ", ".join(f"emulator::Pointer{{a[{number}]}}" for number in range(count))
                reachable = body + _KERNEL.sub("", source)  # with the functions that it may call
                cooperates = str("__sync" in reachable or "__shfl" in reachable).lower()
                self._numbers[file, name] = len(table)
                table.append(f"{{[](void** a) {{ file{file}::{name}({arguments}); }}, {count}, {cooperates}}},")
        parts += ["const emulator::Kernel emulator::kernels[] = {", *table, "{}};"]
        text = self._executable.with_suffix(".cpp")
        text.write_text("\n".join(parts))
        _compile(text, Path(_scheduler_folder().name) / "scheduler.o", "-o", self._executable)

    def run(self, buffers, launches, reverse=False):
        """The buffers' bytes after the launches."""

        def numbers(*values):
            return struct.pack(f"={len(values)}Q", *values)

        job = [numbers(reverse, len(buffers)), *(numbers(len(data)) + data for data in buffers), numbers(len(launches))]
        for launch in launches:
            kernel = self._numbers[launch.file, launch.function]
            job.append(numbers(kernel, launch.grid, launch.block, len(launch.arguments)))
            job += [numbers(*argument) for argument in launch.arguments]
        done = subprocess.run([self._executable], input=b"".join(job), capture_output=True, timeout=300)
        if done.returncode:
            raise KernelFaultError(done.stderr.decode(errors="replace"))
        results, start = [], 0
        for data in buffers:
            results.append(done.stdout[start : start + len(data)])
            start += len(data)
        return results
