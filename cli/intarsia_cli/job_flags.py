"""The flags that describe a job, which `tune` and `estimate` both take."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, get_type_hints

import typer

from intarsia.devices.device import DeviceKind, Precision
from intarsia.errors import BadInputError
from intarsia_cli.arguments import assignments, one_each, parse_sizes, readable_file

if TYPE_CHECKING:
    from intarsia.jobs import JobOptions

Options = TypeVar("Options", bound="JobOptions")


@dataclass(frozen=True)
class JobFlags:
    dims: Annotated[
        list[str] | None,
        typer.Option(
            "--dim", metavar="NAME=SIZE", help="As in 8, or 1,8,32, or the range 1..512, or past+seq. Repeatable."
        ),
    ] = None
    inputs: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE.npz", help="A typical request, by tensor name. Repeatable. Default: a seeded one."),
    ] = None
    state: Annotated[
        list[str] | None,
        typer.Option(metavar="INPUT=OUTPUT", help="What a session keeps, as in 'past.*=present.*'. Repeatable."),
    ] = None
    device: Annotated[DeviceKind | None, typer.Option(help="Default: CUDA if present.")] = None
    device_model: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Part of the model name, to pick among mixed devices.")
    ] = None
    threads: Annotated[int | None, typer.Option(metavar="N", help="Default: the usable cores.")] = None
    precision: Annotated[Precision | None, typer.Option(help="Default: the model's own.")] = None
    tolerance: Annotated[
        float | None, typer.Option(metavar="ERROR", help="The largest output error allowed. Default: by precision.")
    ] = None
    budget: Annotated[float | None, typer.Option(metavar="SECONDS", help="Of measuring. Default: no limit.")] = None
    backends: Annotated[
        list[str] | None, typer.Option("--backend", metavar="NAME", help="Only these compete. Repeatable.")
    ] = None
    specs: Annotated[
        list[Path] | None, typer.Option("--spec", metavar="FILE", help="A spec to use for its backend. Repeatable.")
    ] = None
    pins: Annotated[
        list[str] | None,
        typer.Option("--pin", metavar="NODE=BACKEND", help="NODE is a name, a glob or op:TYPE. Repeatable."),
    ] = None
    excludes: Annotated[
        list[str] | None, typer.Option("--exclude", metavar="NODE=BACKEND", help="The opposite of --pin. Repeatable.")
    ] = None
    layouts: Annotated[
        list[str] | None,
        typer.Option(
            "--layout", metavar="TENSOR=MODE", help="An input's or output's order: default, auto or {0,1}. Repeatable."
        ),
    ] = None
    mesh: Annotated[str | None, typer.Option(metavar="x=2,y=4", help="Shard the model over these devices.")] = None
    placements: Annotated[
        list[str] | None,
        typer.Option("--place", metavar="TENSOR=PLACEMENT", help="As in 'w=S[0], R'. Needs --mesh. Repeatable."),
    ] = None
    memory_limit: Annotated[int | None, typer.Option(metavar="BYTES", help="On each device of the mesh.")] = None
    links: Annotated[
        list[str] | None,
        typer.Option("--link", metavar="AXIS=US,GB/S", help="A mesh axis's latency and bandwidth. Repeatable."),
    ] = None
    fresh: Annotated[bool, typer.Option("--fresh", help="Measure again, and replace the stored costs.")] = False

    def options(self, kind: type[Options]) -> Options:
        from intarsia.rules import read_spec

        return _validated(
            kind,
            dims=parse_sizes(self.dims),
            state=self.state or [],
            device=self.device,
            device_model=self.device_model,
            threads=self.threads,
            precision=self.precision,
            tolerance=self.tolerance,
            budget=self.budget,
            backends=self.backends or [],
            specs=[read_spec(path).to_data() for path in self.specs or []],
            pins=one_each("--pin", self.pins, "op:Conv=c"),
            excludes=assignments("--exclude", self.excludes, "op:Conv=c"),
            layouts=one_each("--layout", self.layouts, "image=auto"),
            mesh=self.mesh,
            placements=one_each("--place", self.placements, "'weight=S[0], R'"),
            memory_limit=self.memory_limit,
            links={axis: _link(text) for axis, text in one_each("--link", self.links, "x=5,300").items()},
            fresh=self.fresh,
        )

    def samples(self) -> list[Path]:
        return [readable_file(each, "--inputs") for each in self.inputs or []]


def with_job_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Puts a flag for each field in place of the parameter `flags`, whose type is `JobFlags` or a subclass."""
    own = inspect.signature(command, eval_str=True).parameters
    kind = own["flags"].annotation
    hints = get_type_hints(kind, include_extras=True)
    shared = [each.replace(annotation=hints[name]) for name, each in inspect.signature(kind).parameters.items()]
    parameters = [new for name, each in own.items() for new in (shared if name == "flags" else [each])]

    @wraps(command)
    def gathering(**arguments: Any) -> None:
        flags = kind(**{name: arguments.pop(name) for name in hints})
        command(flags=flags, **arguments)

    gathering.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    gathering.__annotations__ = {each.name: each.annotation for each in parameters}
    return gathering


def _link(text: str) -> dict[str, str]:
    latency, comma, bandwidth = text.partition(",")
    if not comma:
        raise BadInputError(f"--link gives {text!r}; give microseconds and gigabytes a second, as in --link x=5,300")
    return {"latency_us": latency.strip(), "gigabytes_per_second": bandwidth.strip()}


def _validated(kind: type[Options], **fields: Any) -> Options:
    from pydantic import ValidationError

    try:
        return kind(**fields)
    except ValidationError as error:
        first = error.errors()[0]
        if not first["loc"]:
            message = re.sub(
                "^dims |^state ", lambda word: f"--{word[0]}".replace("dims", "dim"), str(first["ctx"]["error"])
            )
            raise BadInputError(message) from None
        flag = str(first["loc"][0]).replace("_", "-")
        flag = flag[:-1] if flag in ("dims", "backends", "specs", "links") else flag
        raise BadInputError(f"--{flag} is {first['input']!r}: {first['msg'].lower()}") from None
