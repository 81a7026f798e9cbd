"""The real HTTP server with no worker, so that each test moves its jobs along by hand."""

import httpx2
import pytest

from intarsia.client.client import Client
from intarsia_service.listener import listen, url_of
from intarsia_service.server import serving
from intarsia_store.queue.routing import SHARED_POOL
from intarsia_store.settings import Settings
from intarsia_store.store import open_store


@pytest.fixture
def store(home):
    """The store's own tests cover the other database."""
    with open_store(Settings.embedded(home)) as opened:
        yield opened


@pytest.fixture
def url(store):
    with listen("127.0.0.1", 0) as listener, serving(store, SHARED_POOL, listener, allowed_hosts=["tuner.example"]):
        yield url_of(listener)


@pytest.fixture
def http(url):
    with httpx2.Client(base_url=url, trust_env=False, timeout=120) as client:
        yield client


@pytest.fixture
def client(url):
    with Client(url) as opened:
        yield opened
