import pytest

from intarsia_store.settings import Settings
from intarsia_store.store import open_store
from tests.dashboard.browser import chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def local_store(home):
    with open_store(Settings.embedded(home)) as opened:
        yield opened


@pytest.fixture
def long_leases(monkeypatch):
    """A worker that a test only announces stays live to the end."""
    monkeypatch.setenv("INTARSIA_LEASE_SECONDS", "3600")
