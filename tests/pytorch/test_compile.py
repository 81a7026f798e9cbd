"""torch.compile against a real service. PyTorch is slow to import, so all the scenarios share two processes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

WEIGHTS = (
    "changed_weights",
    "uncounted_writes",
    "frozen_weights",
    "every_element_is_watched",
    "another_process_writes",
)
FIRST = (*WEIGHTS, "ranges_and_views", "gradients", "no_export", "side_effects", "bad_options", "damaged_plan")
SECOND = ("second_process",)


@pytest.fixture(scope="module")
def failures(service, tmp_path_factory):
    torch = Path(sys.prefix, "torch")
    if not torch.is_dir():
        pytest.skip("needs PyTorch, which `make test` installs")
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(torch)]))
    environment = os.environ | {"PYTHONPATH": path, "INTARSIA_HOME": str(tmp_path_factory.mktemp("home"))}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # PyTorch is installed without bytecode
    found = {}
    for names in FIRST, SECOND:
        line = [sys.executable, Path(__file__).with_name("scenarios.py"), service.url, *names]
        result = subprocess.run(line, capture_output=True, text=True, env=environment)
        assert result.returncode == 0, result.stderr
        found |= json.loads(result.stdout.splitlines()[-1])
    return found


@pytest.mark.parametrize("scenario", FIRST + SECOND)
def test_torch_compile(failures, scenario):
    if failures[scenario]:
        pytest.fail(failures[scenario], pytrace=False)
