"""What only NVIDIA's management library knows, as far as it can be read. It numbers cards unlike CUDA, so they are
found by their bus.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from intarsia.errors import UnavailableError

_SAMPLE_PERIOD_SECONDS = 1  # the longest that NVML takes to report a process's work


@contextmanager
def _card(bus_id: str) -> Iterator[tuple[Any, Any]]:
    """The library and the card's handle. Containers and virtual GPUs refuse many queries."""
    try:
        nvml = importlib.import_module("pynvml")
    except ImportError as error:
        raise UnavailableError("nvidia-ml-py is not installed") from error
    try:
        nvml.nvmlInit()
        try:
            yield nvml, nvml.nvmlDeviceGetHandleByPciBusId(bus_id)
        finally:
            nvml.nvmlShutdown()
    except nvml.NVMLError as error:
        raise UnavailableError(str(error)) from error


def management_details(bus_id: str) -> dict[str, str]:
    details = {}
    with suppress(UnavailableError), _card(bus_id) as (nvml, card):
        details["driver_release"] = nvml.nvmlSystemGetDriverVersion()
        details["power_limit"] = f"{nvml.nvmlDeviceGetEnforcedPowerLimit(card) // 1000} W"
    return details


def others_computed(bus_id: str, since: float) -> bool:
    """Whether another process kept the card busy. One that only holds memory there does not count."""
    with suppress(UnavailableError), _card(bus_id) as (nvml, card):
        present = {process.pid for process in nvml.nvmlDeviceGetComputeRunningProcesses(card)}
        if len(present) > 1:
            samples = nvml.nvmlDeviceGetProcessUtilization(card, int((since - _SAMPLE_PERIOD_SECONDS) * 1e6))
            busy = {sample.pid for sample in samples if sample.smUtil} & present
            # In a container the numbers may be the host's, and then one of the busy processes is this one.
            return bool(busy - {os.getpid()}) if os.getpid() in present else len(busy) > 1
    return False
