"""`make test` must pass with only what the README asks for, whatever else this machine has."""

import re
import subprocess

import pytest

from tests.packaging.checkout import ROOT
from tests.support.programs import PACKAGES, program

SEARCH = re.compile(r"shutil\.which|from shutil[ ]import .*\bwhich\b")


def test_a_missing_program_skips_and_names_its_packages(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(pytest.skip.Exception, match="install gcc-aarch64-linux-gnu libc6-dev-arm64-cross"):
        program("aarch64-linux-gnu-gcc")


def test_a_program_cannot_be_started_by_its_name_alone():
    with pytest.raises(AssertionError, match="must find uname through"):
        subprocess.run(["uname"])
    script = subprocess.run(["sh", "-c", "git --version"], capture_output=True, text=True)
    assert (script.returncode, "must find git through" in script.stderr) == (127, True)


def test_no_test_searches_for_a_program_itself():
    searching = [file.name for file in (ROOT / "tests").rglob("*.py") if SEARCH.search(file.read_text())]
    assert searching == ["programs.py"]


def test_ci_installs_exactly_the_packages_that_tests_declare():
    installed = " ".join(re.findall(r"^packages\+?=\((.*)\)", (ROOT / ".ci/run").read_text(), re.MULTILINE)).split()
    assert {*installed, "helm"} == {"make", *" ".join(PACKAGES.values()).split()}
