"""What a job is asked, what it reports on the way, and what it answers. Times are in microseconds."""

from __future__ import annotations

import itertools
import math
from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag, model_validator

from intarsia.devices.device import Device, DeviceKind, Precision
from intarsia.frontend.dimensions import Range, parse_dimension

CostSource = Literal["measured", "modelled"]
StageName = Literal["waiting", "prepare", "measure", "search", "race"]
Size = Annotated[int, Field(ge=0, lt=2**31)]
MAX_VARIANTS = 32  # combinations of sizes in one plan
MAX_SAMPLES = 32
ONE_SIZE_ONLY = "a sharded plan is tuned for one size and keeps no state; give each --dim one, and tune a plan for each"
_MOST_WILDCARDS = 2
Sizes = Annotated[
    Annotated[Size, Tag("size")]
    | Annotated[list[Size], Field(min_length=1, max_length=MAX_VARIANTS), Tag("sizes")]
    | Annotated[str, Field(max_length=1024), Tag("range or formula")],
    Discriminator(lambda value: {list: "sizes", str: "range or formula"}.get(type(value), "size")),
]
BlobDigest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Samples = Annotated[
    Annotated[BlobDigest, Tag("blob")] | Annotated[list[BlobDigest], Field(max_length=MAX_SAMPLES), Tag("blobs")],
    Discriminator(lambda value: "blobs" if isinstance(value, list) else "blob"),
]


class Link(BaseModel):
    """What joins the devices along one mesh axis."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    latency_us: float = Field(ge=0, le=1e9)
    gigabytes_per_second: float = Field(ge=1e-6)


class JobOptions(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    dims: dict[str, Sizes] = Field(
        default={},
        description="Sizes of symbolic dimensions: a number, a range such as `1..512`, or a formula such as "
        "`past+seq`. With lists of numbers, the plan is tuned for every combination.",
    )
    inputs: Samples | None = Field(default=None, description="A blob of sample inputs, as .npz, or a list of them")
    state: list[str] = Field(
        default=[],
        max_length=1024,
        description="Each pairs inputs with the outputs that feed them in the next call, as in `past.*=present.*`",
    )
    device: DeviceKind | None = Field(default=None, description="Default: CUDA if a worker has it")
    device_model: str | None = Field(default=None, min_length=1, description="Part of the device's model name")
    threads: int | None = Field(default=None, ge=1, le=256, description="Default: the worker's usable cores")
    precision: Precision | None = Field(default=None, description="Default: the model's own")
    tolerance: float | None = Field(default=None, gt=0, description="The largest `max_error` allowed")
    budget: float | None = Field(default=None, ge=0, description="Seconds of measuring; default: no limit")
    backends: list[str] = Field(default=[], description="Only these compete; default: all")
    specs: list[str | dict[str, Any]] = Field(
        default=[],
        max_length=64,
        description="Each in full, or a stored one as NAME or NAME@VERSION. It replaces its backend's rule.",
    )
    pins: dict[str, str] = Field(
        default={}, description="The backend for the nodes that a name, a glob or `op:TYPE` selects"
    )
    excludes: dict[str, list[str]] = Field(default={}, description="The backends that must not run the selected nodes")
    fresh: bool = Field(default=False, description="Measure everything again, and replace what was stored")
    layouts: dict[str, str] = Field(
        default={}, description="`default`, `auto` or an order such as `{0,1}`, by input or output"
    )
    mesh: str | None = Field(default=None, description="The devices to shard over, as in `x=2,y=4`")
    placements: dict[str, str] = Field(default={}, description="By tensor, as in `S[0], R`")
    memory_limit: int | None = Field(default=None, gt=0, lt=2**63, description="Bytes on each device of the mesh")
    links: dict[str, Link] = Field(default={}, description="By mesh axis; default: measured or fitted")

    @model_validator(mode="after")
    def _check_sizes(self) -> JobOptions:
        if (count := math.prod(map(len, self._sizes.values()))) > MAX_VARIANTS:
            raise ValueError(f"dims has {count} combinations of sizes, and the limit is {MAX_VARIANTS}")
        sizes = [parse_dimension(name, sizes[0]) for name, sizes in self._sizes.items()]
        if self.mesh and (count > 1 or self.state or any(isinstance(size, Range) for size in sizes)):
            raise ValueError(ONE_SIZE_ONLY)
        for pattern in self.state:
            left, _, right = pattern.partition("=")
            if not (left.strip() and right.strip()) or not left.count("*") == right.count("*") <= _MOST_WILDCARDS:
                raise ValueError(
                    f"state is {pattern!r}; give inputs and outputs with as many * on each side, and at most "
                    f"{_MOST_WILDCARDS}, as in 'past_key_values.*=present.*'"
                )
        return self

    @property
    def _sizes(self) -> dict[str, list[int | str]]:
        return {name: [*dict.fromkeys(size)] if isinstance(size, list) else [size] for name, size in self.dims.items()}

    @property
    def variants(self) -> list[dict[str, int | str]]:
        """Every combination of the listed sizes."""
        return [dict(zip(self.dims, sizes, strict=True)) for sizes in itertools.product(*self._sizes.values())]

    @property
    def listed_dims(self) -> set[str]:
        """Those that differ among the combinations, or may through a formula."""
        listed = {name for name, sizes in self._sizes.items() if len(sizes) > 1}
        return listed and listed | {name for name, size in self.dims.items() if isinstance(size, str)}

    @property
    def sample_blobs(self) -> list[str]:
        return [self.inputs] if isinstance(self.inputs, str) else list(dict.fromkeys(self.inputs or ()))

    @property
    def required_backends(self) -> list[str]:
        """Those that must run on the job's device. A spec for one kind of device leaves the choice open."""
        specs = [spec for spec in self.specs if isinstance(spec, dict) and not spec.get("device")]
        return [*self.backends, *self.pins.values(), *(spec.get("backend") or spec["name"] for spec in specs)]


class Outcome(StrEnum):
    OK = "ok"
    UNSUPPORTED = "unsupported"
    WRONG = "wrong"  # binds one graph only, since it may depend on the weights
    CRASHED = "crashed"  # expires, since the machine may have been at fault
    HUNG = "hung"  # expires
    OUT_OF_MEMORY = "out_of_memory"  # expires


class Measurement(BaseModel):
    """One schedule of one cost key."""

    key: str
    schedule: str  # canonical JSON
    outcome: Outcome
    cost_us: float | None = None  # the median; set only when the outcome is OK
    spread_us: float | None = None  # the interquartile range
    samples: int = 0
    detail: str = ""  # why it failed
    tolerance: float = 0  # the largest error that was allowed
    backend: str
    backend_version: str
    ops: str  # op types joined by "+"
    signature: str  # the boundary's types and layouts, for people to read
    family: str = ""  # the kind of kernel, such as "product" or "attention"
    shapes: list[list[int]] = []  # of its static inputs, weights and outputs, in that order; a dozen at most
    flops: int = 0  # of its products and convolutions, done plainly
    traffic_bytes: int = 0  # read and written at its boundary, weights included
    features: dict[str, float] = {}  # what the cost model learns from; `version` says how they were worked out
    generator_digest: str = ""  # of the source of the generator that last emitted this kernel, if one did
    code_digest: str = ""  # of what that emitted
    device_fingerprint: str
    threads: int
    precision: Precision


class Progress(BaseModel):
    stage: StageName
    message: str
    done: int | None = None  # cost keys settled so far
    total: int | None = None
    best_us: float | None = None  # the least whole-model time that the costs promise so far


class PartitionReport(BaseModel):
    backend: str
    rule_name: str
    nodes: list[str]
    cost_us: float  # inside the whole plan
    alone_us: float | None = None  # the stored cost, by which it was set beside its rivals
    cost_key: str
    cost_source: CostSource = "measured"
    schedule: dict[str, object] = {}


class OutsideOps(BaseModel):
    """The nodes of one op type that run outside generated kernels for one reason."""

    op: str
    reason: str
    nodes: int
    share: float | None  # of the plan's time, from 0 to 1


class ConversionReport(BaseModel):
    tensor: str
    source: list[int]
    target: list[int]
    cost_us: float
    alone_us: float | None = None


class TensorLayout(BaseModel):
    tensor: str
    shape: list[int]
    order: list[int]  # axes from slowest to fastest
    layout: str  # "row_major", "channels_last" or "permuted"
    mesh: str | None = None  # `shape` is still the whole tensor's
    placement: str | None = None


class CollectiveReport(BaseModel):
    """One change of a tensor's placement, along one mesh axis. `slice` and `zero_fill` send nothing."""

    kind: Literal["all_reduce", "all_gather", "reduce_scatter", "all_to_all", "slice", "zero_fill"]
    tensor: str
    mesh_axis: str
    source: str  # placements, as in `S[0], P`
    target: str
    nbytes: int  # of the whole that the devices along the axis hold
    cost_us: float
    cost_source: CostSource
    readers: list[str] = []  # the nodes that read its result, at once or after further collectives; "" is an output


class LinkReport(Link):
    origin: Literal["given", "fitted", "assumed"]


class ShardingReport(BaseModel):
    """Partitions and conversions are then one device's."""

    mesh: str
    transport: Literal["mpi", "nccl", "turns"]  # how the plan was checked; ranks that take turns are not timed
    placements: dict[str, str]  # of every input, weight and result
    collectives: list[CollectiveReport]  # in the order in which they run
    links: dict[str, LinkReport]  # of the mesh axes whose collectives are modelled
    memory_bytes: int  # a device's weights, plus its largest op's operands and results
    compute_us: float
    communication_us: float
    search_cost_us: float  # what the placement search minimised: each op alone, plus the collectives
    search_gap: float  # 0 if no placements cost less
    search_seconds: float


class SizeReport(BaseModel):
    """One combination of listed sizes, or one band of the ranges."""

    dims: dict[str, int]  # at which it was timed
    band: dict[str, tuple[int, int]] = {}  # the ends of a dimension, or of a product of them such as `batch*seq`
    runtime: str | None = None  # the runtime that runs the whole model here, if one won
    latency_us: float
    spread_us: float | None = None
    predicted_us: float
    baselines: dict[str, float | None]
    baseline_spreads_us: dict[str, float] = {}
    max_error: float | None  # None if no value could be compared


class JobResult(BaseModel):
    """With several sizes, the times and partitions are the first's, the counts are sums and the error is the worst."""

    latency_us: float | None  # None when the ranks of a sharded plan had to take turns
    spread_us: float | None
    copies_us: float | None = None  # on a GPU, what inputs and outputs on the host add to the latency
    predicted_us: float
    predicted_source: CostSource = "measured"  # modelled if any part of it is
    sharding: ShardingReport | None = None
    baselines: dict[str, float | None]
    baseline_spreads_us: dict[str, float] = {}
    max_error: float | None  # None if no value could be compared
    tolerance: float
    candidates: int
    measured: int
    cached: int
    unmeasured: int  # candidates = measured + cached + unmeasured, all distinct cost keys
    outcomes: dict[Outcome, int] = {}  # of the measured and cached keys
    partitions: list[PartitionReport]
    conversions: list[ConversionReport] = []
    outside: list[OutsideOps] = []  # the largest share first
    layouts: dict[str, str] = {}  # of the inputs and outputs that were given a mode, as in `{1,3,2,0}`
    device: Device
    backend_versions: dict[str, str] = {}
    threads: int
    precision: Precision
    dims: dict[str, int] = {}
    sizes: list[SizeReport] = []  # only if there are several, or a range
    raced: bool  # False when the latencies are those of an earlier job's race
    budget_exhausted: bool = False
    notes: list[str] = []
