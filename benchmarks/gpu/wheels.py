"""`make gpu-wheels`: gathers what a GPU machine with no network needs beyond an image of PyTorch, CuPy and ONNX.

The versions are those of this environment.
"""

from __future__ import annotations

import argparse
import subprocess
import tomllib
from fnmatch import fnmatchcase
from importlib.metadata import distribution, version
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from benchmarks.gpu.steps import python

# These are large, or tied to the image's driver or to its PyTorch and Transformers. So are their dependencies.
_IN_THE_IMAGE = (
    *("cuda-*", "cupy-*", "nvidia-cublas", "nvidia-cuda-*", "nvidia-cudnn-cu*", "nvidia-ml-py", "nvidia-nccl-*"),
    *("huggingface-hub", "ml-dtypes", "numpy", "onnx", "onnx-ir", "onnxruntime", "uvloop"),
)
_PLATFORMS = ["manylinux2014_x86_64", "manylinux1_x86_64", *(f"manylinux_2_{n}_x86_64" for n in range(17, 36))]


def needed() -> list[str]:
    """The pins of all that Intarsia and its `cuda` extra bring in."""
    project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
    pending = [(text, {""}) for text in project["dependencies"] + project["optional-dependencies"]["cuda"]]
    pins, seen = set(), set()
    for text, extras in pending:
        requirement = Requirement(text)
        name, marker = canonicalize_name(requirement.name), requirement.marker
        applies = not marker or any(marker.evaluate({"extra": extra}) for extra in extras)
        left_out = any(fnmatchcase(name, pattern) for pattern in _IN_THE_IMAGE)
        if applies and not left_out and text not in seen:
            seen.add(text)
            pins.add(f"{name}=={version(name)}")
            pending += [(child, {"", *requirement.extras}) for child in distribution(name).requires or ()]
    return sorted(pins)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--python", default="3.12", help="the GPU machine's version")
    arguments = parser.parse_args()
    folder = arguments.folder
    for stale in folder.glob("*.whl"):
        stale.unlink()
    machine = ["--only-binary=:all:", f"--python-version={arguments.python}", *(f"--platform={p}" for p in _PLATFORMS)]
    subprocess.run(python("pip", "download", "-q", "--no-deps", "-d", folder, *machine, *needed()), check=True)
    subprocess.run(python("pip", "wheel", "-q", "--no-deps", "-w", folder, "."), check=True)
    sizes = [wheel.stat().st_size for wheel in folder.glob("*.whl")]
    print(f"{len(sizes)} wheels, {sum(sizes) / 2**20:.0f} MiB, in {folder}")


if __name__ == "__main__":
    main()
