"""What differs between the setups of two jobs, and whether their latencies really do."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from intarsia.api.history import Change, Setup
from intarsia.graph.structure import digest
from intarsia.jobs import JobOptions

_NOISE = 0.05  # two races of one plan differ by a few per cent, whatever their own spreads
_SETTLED_BY_THE_SETUP = {"dims", "threads", "precision", "device", "device_model"}


def beyond_noise(before_us: float, after_us: float, spreads_us: tuple[float, float]) -> bool:
    return abs(after_us - before_us) > max(_NOISE * before_us, sum(spreads_us) / 2)


def software(setup: Setup, backends: Collection[str]) -> dict[str, str]:
    """The versions of these backends, and the device's details, which hold its driver."""
    versions = {f"backend {name}": version for name, version in setup.backend_versions.items() if name in backends}
    return setup.device.details | versions


def task(setup: Setup, options: JobOptions) -> dict[str, str]:
    """What was asked for, apart from the sizes, and of which hardware."""
    facts = {"device": setup.device.model, "threads": str(setup.threads), "precision": setup.precision}
    asked = options.model_dump(mode="json", exclude_defaults=True, exclude=_SETTLED_BY_THE_SETUP)
    if options.specs:  # two versions of a spec share a name
        asked["specs"] = [
            spec if isinstance(spec, str) else f"{spec['name']} ({digest(spec)[:6]})" for spec in options.specs
        ]
    return facts | {name: as_text(value) for name, value in asked.items()}


def differences(before: Mapping[str, str], after: Mapping[str, str]) -> list[Change]:
    return [
        Change(what=name, before=before.get(name), after=after.get(name))
        for name in {**before, **after}
        if before.get(name) != after.get(name)
    ]


def as_text(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value))
    if isinstance(value, dict):
        return "; ".join(f"{name}: {as_text(each)}" for name, each in sorted(value.items()))
    return f"{value:.15g}" if isinstance(value, float) else str(value)
