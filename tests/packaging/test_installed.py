"""Intarsia installed away from the checkout. The new environment borrows only third-party packages."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.packaging.checkout import IMAGE_SOURCES, ROOT
from tests.service.models import dense_model
from tests.support.programs import path_with, program


def run(*command, cwd):
    result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """What a clone would hold if the work in hand were committed."""
    folder = tmp_path_factory.mktemp("repository")
    listed = run(program("git"), "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    run(program("git"), "init", cwd=folder)
    run(program("git"), "add", ".", cwd=folder)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    run(program("git"), *identity, "commit", "--no-verify", "-m", "Copy", cwd=folder)
    return folder


def wheel(repository, folder):
    """From no more than the Dockerfile copies."""
    (context := folder / "context").mkdir()
    run("cp", "-R", *IMAGE_SOURCES, context, cwd=repository)
    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder, cwd=context)
    (built,) = folder.glob("*.whl")
    return built


def git_url(repository, folder):
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_tune_works_from_an_installation(source, repository, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("PATH", path_with("git"))  # for pip
    environment = tmp_path / "environment"
    venv.create(environment, symlinks=True)
    python = environment / "bin/python"
    # Python does not read the .pth files of a folder named in one, so the editable checkout stays out of sight.
    (site_packages,) = environment.glob("lib/*/site-packages")
    (site_packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    run(python, "-m", "pip", "install", *offline, source(repository, tmp_path), cwd=tmp_path)

    search_path = run(python, "-c", "import sys; print(*sys.path, sep='\\n')", cwd=tmp_path).splitlines()
    assert not {ROOT, ROOT / "store", ROOT / "migrations"} & set(map(Path, search_path))

    (tmp_path / "dense.onnx").write_bytes(dense_model())
    tune = ["tune", "dense.onnx", "--device", "cpu", "--backend", "c", "--json"]
    job = json.loads(run(environment / "bin/intarsia", *tune, cwd=tmp_path))
    assert {partition["backend"] for partition in job["partitions"]} == {"c"}
    assert (tmp_path / "dense.plan").exists()
    run(python, "-c", "from intarsia_service.routes.dashboard import _ASSETS as a; a['app.js']", cwd=tmp_path)
