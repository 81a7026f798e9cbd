"""What differs between the setups of two jobs, and whether their latencies really do."""

from __future__ import annotations

from collections.abc import Mapping

from intarsia.api.history import Change, Setup
from intarsia.jobs import JobOptions

_NOISE = 0.05  # two races of one plan differ by a few per cent, whatever their own spreads
_SETTLED_BY_THE_SETUP = {"dims", "threads", "precision", "device", "device_model"}


def beyond_noise(before_us: float, after_us: float, spreads_us: tuple[float, float]) -> bool:
    return abs(after_us - before_us) > max(_NOISE * before_us, sum(spreads_us) / 2)


def software(setup: Setup) -> dict[str, str]:
    """The device's details hold its driver and its libraries."""
    return setup.device.details | {f"backend {name}": version for name, version in setup.backend_versions.items()}


def task(setup: Setup, options: JobOptions) -> dict[str, str]:
    """What was asked for, and of which hardware."""
    facts = {"device": setup.device.model, "threads": str(setup.threads), "precision": setup.precision}
    facts |= {f"dim {name}": str(size) for name, size in setup.dims.items()}
    asked = options.model_dump(mode="json", exclude_defaults=True, exclude=_SETTLED_BY_THE_SETUP)
    if options.specs:
        asked["specs"] = [spec if isinstance(spec, str) else spec["name"] for spec in options.specs]
    return facts | {name: _text(value) for name, value in asked.items()}


def differences(before: Mapping[str, str], after: Mapping[str, str]) -> list[Change]:
    return [
        Change(what=name, before=before.get(name), after=after.get(name))
        for name in {**before, **after}
        if before.get(name) != after.get(name)
    ]


def _text(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value))
    if isinstance(value, dict):
        return "; ".join(f"{name}: {_text(each)}" for name, each in sorted(value.items()))
    return f"{value:.15g}" if isinstance(value, float) else str(value)
