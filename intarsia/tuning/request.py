"""Says which workload is meant, in a form that can be sent to the process that opens it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Protocol

from intarsia.devices.device import INTEGER_PRECISIONS, Device, Target
from intarsia.errors import BadInputError
from intarsia.frontend.files import read_arrays
from intarsia.frontend.lengths import with_computed_lengths
from intarsia.frontend.model import Model, read_sized_model
from intarsia.frontend.precision import own_precision
from intarsia.frontend.quantiser import quantised_file
from intarsia.graph.quantised import is_quantised
from intarsia.jobs import ONE_SIZE_ONLY, JobOptions
from intarsia.layout.mesh import Mesh
from intarsia.measure.samples import first_sample
from intarsia.tuning.bodies import Bodies
from intarsia.tuning.packing import Packings
from intarsia.tuning.records import BodyPlace, JobFiles, SizeChoice
from intarsia.tuning.workload import Workload, WorkloadHost


class Request(Protocol):
    @property
    def parent(self) -> Request | None:
        """The workload that this one is made from."""

    def load(self, opened: WorkloadCache) -> Workload: ...


Opener = Callable[[Request], WorkloadHost]


@dataclass(frozen=True)
class ModelRequest:
    """A model's file, at one combination of the sizes that the options give, or in one band of their ranges."""

    files: JobFiles
    options: JobOptions
    device: Device
    sizes: SizeChoice
    packings: Packings = field(default_factory=dict)
    parent = None

    def load(self, opened: WorkloadCache) -> Workload:
        options, device, dims = self.options, self.device, self.sizes.dims
        varying = dims.keys() if self.sizes.band else options.listed_dims
        samples = list(map(read_arrays, self.files.inputs))
        asked_mesh = None if options.mesh is None else Mesh.parse(options.mesh)
        path = self.files.model
        model = read_sized_model(path, dims, samples, varying, asked_mesh, options.state)
        quantises = options.precision in INTEGER_PRECISIONS and not is_quantised(model.graph)
        if quantises and options.precision:
            if model.annotations.mesh:
                raise BadInputError(f"--precision {options.precision} takes no mesh; quantise the model beforehand")
            path = quantised_file(path, options.precision, samples, self.files.scratch)
            model = read_sized_model(path, dims, samples, varying, asked_mesh, options.state)
        mesh, precision = model.annotations.mesh, options.precision or own_precision(model.graph)
        if mesh is None and (options.placements or options.links or options.memory_limit):
            raise BadInputError("--place, --link and --memory-limit describe a mesh; add one, as in --mesh x=2")
        if mesh is None and not model.state:
            model = with_lengths_of_sample(model, device.kind)
        if mesh is not None and (len(options.variants) > 1 or model.graph.symbols or model.state):
            raise BadInputError(ONE_SIZE_ONLY)
        if precision == "tf32" and device.kind != "cuda":
            raise BadInputError("only a CUDA device has tf32; drop --precision, or pass --device cuda")
        ranks = mesh.size if mesh and device.kind == "cpu" else 1  # they share out the cores
        target = Target(device=device, threads=options.threads or max(device.cores // ranks, 1), precision=precision)
        workload = Workload(model, target, options, self.files.scratch, self.sizes.band, self.packings)
        if quantises:
            as_given = replace(self, options=options.model_copy(update={"precision": None, "pins": {}, "excludes": {}}))
            workload.open_float_model = partial(as_given.load, opened)
        return workload


@dataclass(frozen=True)
class BodyRequest:
    parent: Request
    path: tuple[BodyPlace, ...]

    def load(self, opened: WorkloadCache) -> Workload:
        return reduce(lambda outer, place: outer.open(Bodies).workload(place), self.path, opened(self.parent))


def with_lengths_of_sample(model: Model, device: str) -> Model:
    """On a GPU, reading a length would make every run wait for the device, so what follows one stays in a runtime."""
    if device != "cpu" or all(known.static for known in model.graph.types.values()):
        return model
    sample = first_sample(model.graph, {**model.defaults, **model.samples})
    return replace(model, graph=with_computed_lengths(model.graph, sample))


class WorkloadCache:
    """Keeps open the workload that was asked for last, and the one that it was made from."""

    def __init__(self) -> None:
        self._open: list[tuple[Request, Workload]] = []

    def __call__(self, request: Request) -> Workload:
        self._open = [pair for pair in self._open if pair[1].folder.exists()]  # a worker may have needed the room
        if not any(known == request for known, _ in self._open):
            self._open = [pair for pair in self._open if pair[0] == request.parent]
            loaded = request.load(self)
            self._open.append((request, loaded))
        return next(workload for known, workload in self._open if known == request)
