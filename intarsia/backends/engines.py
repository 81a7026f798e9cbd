"""Opens an engine for kernels that are not in a plan yet."""

from __future__ import annotations

from intarsia.devices.device import Target
from intarsia.kernels.toolchain import build_team_library
from intarsia.runtime.engine import Engine
from intarsia.runtime.engines import open_engine


def open_tuning_engine(target: Target) -> Engine:
    return open_engine(target, build_team_library)
