"""The short form of the fault run. Each scenario raises at the first promise that is broken."""

import subprocess

import pytest

from benchmarks.faults import embedded, fleet
from tests.support.programs import path_with, program


def test_a_fleet_survives_the_loss_of_each_of_its_parts(tmp_path):
    tally = fleet.run(tmp_path, short=True)
    assert tally.faults == 6 and tally.plans >= 2 and tally.costs


def test_the_embedded_mode_survives_kill_9(tmp_path):
    assert embedded.run_kills(tmp_path, short=True).costs


def test_the_embedded_mode_survives_a_full_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", path_with("unshare"))
    if subprocess.run([program("unshare"), "--user", "--map-root-user", "--mount", "true"]).returncode:
        pytest.skip("needs user namespaces, to mount a small disk")
    assert embedded.run_full_disk(tmp_path, short=True).costs
