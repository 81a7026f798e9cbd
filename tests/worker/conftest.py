import pytest

from tests.worker.fleet import Fleet


@pytest.fixture
def fleet(store, tmp_path):
    fleet = Fleet(store, tmp_path)
    yield fleet
    for worker in fleet.workers:
        worker.kill()
        worker.wait()
