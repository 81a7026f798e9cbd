import pytest

pytest.importorskip("cupy", reason="needs the cuda extra, whose wheels do not exist for every platform")

from intarsia.runtime.cuda.cublas import library as cublas_library
from intarsia.runtime.cuda.cudnn import library as cudnn_library
from intarsia.runtime.cuda.engine import CudaEngine
from tests.cuda.simulated import card, cublas, cudnn


@pytest.fixture
def simulated(monkeypatch):
    """Replaces CuPy's device with host memory. Gives the simulation's state."""

    def forget_handles():
        cublas_library.handle_for.cache_clear()
        for cached in (cudnn_library._planning_handle, cudnn_library._planner, cudnn_library._spare_handles):
            cached.cache_clear()

    forget_handles()
    card.install(monkeypatch)
    yield card.state
    forget_handles()


@pytest.fixture
def engine(simulated):
    return CudaEngine()


@pytest.fixture
def cublas_log(simulated, monkeypatch):
    return cublas.install(monkeypatch)


@pytest.fixture
def cudnn_log(simulated, monkeypatch):
    return cudnn.install(monkeypatch)
