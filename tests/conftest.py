"""Fixtures and rules for every test."""

import os
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import pytest

from intarsia_cli.embedded import private_service
from intarsia_store.settings import Settings
from intarsia_store.store import open_store
from tests.store.servers import Postgres, Redis
from tests.support.programs import hide_programs, refuse_undeclared_programs

sys.addaudithook(refuse_undeclared_programs)

_COUNT_CARDS = "import sys; from intarsia.backends.discovery import discover; sys.exit(len(discover().devices) < 2)"


@cache
def _has_gpu():
    # In another process, so that the tests' own does not start CUDA unless one of them does.
    return subprocess.run([sys.executable, "-c", _COUNT_CARDS], capture_output=True).returncode == 0


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not _has_gpu():
        pytest.skip("needs a CUDA device")
    if item.get_closest_marker("root") and os.geteuid() != 0:
        pytest.skip("needs root, to act as other accounts")


def _fail_skip_in_ci(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"in CI, only tests marked gpu, processor or root may skip: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = yield
    return report if any(map(item.get_closest_marker, ("gpu", "processor", "root"))) else _fail_skip_in_ci(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_skip_in_ci((yield))


@pytest.fixture(scope="session", autouse=True)
def _session_environment(tmp_path_factory):
    """Keeps tests, and fixtures of any scope, away from the user's own state and timing locks."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("INTARSIA_")]:
            patch.delenv(name)
        patch.setenv("INTARSIA_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("INTARSIA_LOCK_DIR", str(tmp_path_factory.mktemp("locks")))
        patch.setenv("PATH", hide_programs(tmp_path_factory.mktemp("path")))
        patch.setenv("INTARSIA_RETAKES", "0")  # tests disturb one another
        yield


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """This test's own INTARSIA_HOME."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("INTARSIA_HOME", str(folder))
    return folder


@dataclass(frozen=True)
class RunningService:
    url: str
    home: Path


def _running_service(tmp_path_factory, device):
    settings = Settings.embedded(tmp_path_factory.mktemp("service"))
    with private_service(settings, device) as url:
        yield RunningService(url, settings.home)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """An embedded service with a real CPU worker, whose log is `home / "worker.log"`.

    Each module has its own, since other modules' costs would let a job skip some measurements.
    """
    yield from _running_service(tmp_path_factory, "cpu")


@pytest.fixture(scope="session")
def gpu_service(tmp_path_factory):
    """As `service`, with a CUDA worker, for tests marked `gpu`."""
    yield from _running_service(tmp_path_factory, "cuda")


@pytest.fixture(scope="session")
def postgres():
    with Postgres().running() as server:
        yield server


@pytest.fixture
def redis_server(tmp_path_factory):
    server = Redis(tmp_path_factory.mktemp("redis"))
    server.start()
    yield server
    server.stop()


@pytest.fixture(params=["sqlite", "postgresql+redis"])
def settings(request, home):
    """An empty store, embedded and then on servers."""
    embedded = Settings.embedded(home)
    if request.param == "sqlite":
        return embedded
    database_url = request.getfixturevalue("postgres").new_database()
    return replace(embedded, database_url=database_url, broker_url=request.getfixturevalue("redis_server").url)


@pytest.fixture
def store(settings):
    with open_store(settings) as opened:
        yield opened
