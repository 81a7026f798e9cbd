"""Chooses which stored costs an estimate rests on, and estimates each of its sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from intarsia.api.costs import CostTarget
from intarsia.api.estimates import Estimate, EstimateOptions, SizeEstimate
from intarsia.backends.registry import FALLBACK, GENERATORS, backend_names, get_backend
from intarsia.devices.device import Precision, Target
from intarsia.errors import BadInputError, UnsupportedError
from intarsia.estimating.covers import estimate_reported, estimate_tuned, reported_region
from intarsia.estimating.mesh import estimate_sharded
from intarsia.estimating.pricing import CostArchive, KeyedRegion, Pricer
from intarsia.frontend.files import read_arrays
from intarsia.frontend.model import Model, read_sized_model
from intarsia.frontend.precision import own_precision, with_precision
from intarsia.jobs import ONE_SIZE_ONLY
from intarsia.layout.mesh import Mesh
from intarsia.measure.keys import cost_key
from intarsia.rules import Spec, parse_spec
from intarsia.sharding.strategies import Strategy
from intarsia.tuning.bands import BandPlanner
from intarsia.tuning.records import Json, SizeChoice, Verdict
from intarsia.tuning.workload import Workload


class _NoCostsError(Exception):
    """An answer, and no fault of the request."""


def estimate(
    file: Path,
    inputs: Sequence[Path],
    options: EstimateOptions,
    archive: CostArchive,
    verdicts: Callable[[str], Sequence[Json]],
) -> Estimate:
    """`verdicts` gives a device's newest, by its fingerprint. Nothing is compiled or timed."""
    samples, mesh = list(map(read_arrays, inputs)), None if options.mesh is None else Mesh.parse(options.mesh)

    def model_at(sizes: SizeChoice) -> Model:
        varying = sizes.dims.keys() if sizes.band else options.listed_dims
        return read_sized_model(file, sizes.dims, samples, varying, mesh, options.state)

    choices = [SizeChoice(dims=dict(dims)) for dims in options.variants]
    last, specs = choices[-1], [parse_spec(data) for data in options.specs if not isinstance(data, str)]
    model = model_at(last)
    if model.annotations.mesh is None and (options.placements or options.links or options.memory_limit):
        raise BadInputError("--place, --link and --memory-limit describe a mesh; add one, as in --mesh x=2")
    if model.annotations.mesh is not None and (len(choices) > 1 or model.graph.symbols or model.state):
        raise BadInputError(ONE_SIZE_ONLY)
    try:
        target, stored = _choose_costs(archive, options, options.precision or own_precision(model.graph), specs)
    except _NoCostsError as error:
        return Estimate(dims=model.dims, reason=str(error))
    races = [Verdict.model_validate(each) for each in verdicts(target.device.fingerprint) if each.get("first_cover")]
    estimator = _SizeEstimator(target, options, specs, Pricer(archive, stored), races)
    if model.graph.symbols and not estimator.reported:
        choices = estimator.workload(model).open(BandPlanner).choices()
    sizes = [estimator.estimate(model if choice == last else model_at(choice)) for choice in choices]
    setting = {"device": target.device, "threads": target.threads, "precision": target.precision}
    return Estimate.model_validate({**dict(sizes[0]), **setting, "sizes": sizes if len(sizes) > 1 else []})


def _choose_costs(
    archive: CostArchive, options: EstimateOptions, precision: Precision, specs: Sequence[Spec]
) -> tuple[Target, dict[str, CostTarget]]:
    """The newest version of each backend, on the matching device that was used last, at the most threads it has had."""
    devices, name, model = archive.devices(), options.device, (options.device_model or "").casefold()
    found = [each for each in archive.targets(newest_first=True) if each.device_fingerprint in devices]

    def narrow(keep: Callable[[CostTarget], object], what: str, others: Callable[[CostTarget], object]) -> None:
        nonlocal found
        if not (kept := list(filter(keep, found))):
            known = ", ".join(dict.fromkeys(str(others(each)) for each in found))
            remedy = f"there are some for {known}" if known else "tune a model first, or import an export"
            raise _NoCostsError(f"there are no costs for {what}; {remedy}")
        found = kept

    def is_wanted(each: CostTarget) -> bool:
        device = devices[each.device_fingerprint]
        return name in (None, device.kind, device.fingerprint) and model in device.model.casefold()

    described = " ".join(filter(None, [name, options.device_model])) or "any device"
    narrow(is_wanted, described, lambda each: f"{devices[each.device_fingerprint].kind} {each.device_model}")
    installed, reporting = backend_names(), any(spec.costs == "reported" for spec in specs)
    narrow(
        lambda each: each.source == "reported" or (each.backend in installed and not reporting),
        "these specs" if reporting else "the installed backends",
        lambda each: f"backend {each.backend!r}",
    )
    for backend in [*options.backends, *(s.backend_name for s in specs if s.device is None or s.costs == "reported")]:
        having = {each.device_fingerprint for each in found if each.backend == backend}
        narrow(lambda each: each.device_fingerprint in having, f"backend {backend!r}", lambda each: repr(each.backend))  # noqa: B023
    narrow(lambda each: each.precision == precision, f"precision {precision}", lambda each: each.precision)
    narrow(
        lambda each: options.threads in (None, each.threads), f"{options.threads} thread(s)", lambda each: each.threads
    )
    first = min(found, key=lambda each: each.source)  # measured before reported, and else the newest
    found = [
        each for each in found if (each.device_fingerprint, each.source) == (first.device_fingerprint, first.source)
    ]
    threads = max(each.threads for each in found)
    newest = {each.backend: each for each in reversed(found) if each.threads == threads}
    if first.source == "reported" and options.backends:
        newest = {backend: each for backend, each in newest.items() if backend in options.backends}
    for backend in {
        *options.backends,
        *(spec.backend_name for spec in specs if spec.costs == "reported"),
    } - newest.keys():
        raise _NoCostsError(f"there are no costs for backend {backend!r} at {threads} thread(s) in {precision}")
    return Target(device=devices[first.device_fingerprint], threads=threads, precision=precision), newest


@dataclass(frozen=True)
class _SizeEstimator:
    target: Target
    options: EstimateOptions
    specs: Sequence[Spec]
    pricer: Pricer
    verdicts: Sequence[Verdict]

    @property
    def reported(self) -> bool:
        return any(each.source == "reported" for each in self.pricer.targets.values())

    def workload(self, model: Model) -> Workload:
        """A backend that has no costs yet still has its candidates, though nothing is known of them."""
        unused = [FALLBACK, GENERATORS[self.target.device.kind], *self.options.required_backends]
        for name in unused:
            if name not in backend_names():
                raise BadInputError(f"there is no backend {name!r}; choose from {', '.join(backend_names())}")
        versions = dict.fromkeys(unused, "") | {
            name: each.backend_version for name, each in self.pricer.targets.items()
        }
        return Workload(model, self.target, self.options, versions=versions)

    def estimate(self, model: Model) -> SizeEstimate:
        target, options, pricer = self.target, self.options, self.pricer
        if self.reported and (options.pins or options.excludes or options.layouts):
            raise BadInputError("--pin, --exclude and --layout steer a job; with reported costs, steer by a spec")
        if mesh := model.annotations.mesh:
            graph = with_precision(model.graph, target.precision, target.device.kind)
            found = estimate_sharded(model, graph, mesh, target, options, pricer, self._keyed)
        elif self.reported:
            specs = [spec for spec in self.specs if spec.backend_name in pricer.targets]
            found = estimate_reported(model.graph, target, specs, pricer)
        else:
            found = estimate_tuned(self.workload(model), pricer, self.verdicts)
        return found.model_copy(update={"dims": model.dims})

    def _keyed(self, strategy: Strategy) -> list[KeyedRegion]:
        local, target, stored = strategy.local, self.target, self.pricer.targets
        if self.reported:
            return [reported_region(local, strategy.structure, name, self.pricer, target) for name in stored]
        found, plain = [], [None] * len(local.inputs + local.outputs)
        for name in [*(self.options.backends or stored), FALLBACK]:
            with suppress(UnsupportedError):
                get_backend(name).layouts(local, [{}], target)
                version = stored[name].backend_version if name in stored else ""
                found.append(KeyedRegion(cost_key(strategy.structure, plain, name, version, target), name, local, {}))
        return found
