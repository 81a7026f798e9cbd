"""Opens the engine for a target."""

from __future__ import annotations

from collections.abc import Callable

from intarsia.devices.cuda import import_cupy
from intarsia.devices.device import Target
from intarsia.runtime.cpu.engine import CpuEngine
from intarsia.runtime.engine import Engine


def open_engine(target: Target, team_library: Callable[[], bytes]) -> Engine:
    """A plan brings its own `team_library`, so that it runs where there is no compiler."""
    if target.device.kind == "cpu":
        return CpuEngine(target.threads, team_library)
    import_cupy()  # first, since the small install lacks what the engine imports, and must fall back
    from intarsia.runtime.cuda.engine import CudaEngine

    return CudaEngine()
