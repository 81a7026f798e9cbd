"""Export files: devices, costs and verdicts as JSON Lines, between a versioned header and a count."""

from __future__ import annotations

import gzip
import os
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError, model_validator

from intarsia.api.costs import CostSource, CostValue, Features
from intarsia.devices.device import Device
from intarsia.errors import BadInputError
from intarsia.jobs import Measurement, Outcome

EXPORT_VERSION = 2

_LONGEST_LINE = 16 << 20

_Word = Annotated[str, Field(pattern=r"^\w{1,64}$")]
_Count = Annotated[int, Field(ge=0, lt=2**31)]
_Amount = Annotated[int, Field(ge=0, lt=2**63)]


class _Header(BaseModel):
    format: Literal["intarsia-costs"]
    version: int


class ExportedCost(Measurement):
    """Bounded by what the columns and their indexes hold."""

    model_config = ConfigDict(allow_inf_nan=False)

    key: _Word
    schedule: str = Field(max_length=2000)
    family: str = Field(default="", max_length=2000)
    cost_us: CostValue | None = None
    spread_us: CostValue | None = None
    samples: _Count = 0
    shapes: list[list[_Amount]] = Field(default=[])
    flops: _Amount = 0
    traffic_bytes: _Amount = 0
    features: Features = Field(default={})
    threads: _Count
    device_fingerprint: _Word
    source: CostSource
    graph_id: _Word | None = None
    job_id: str | None = Field(default=None, max_length=255)
    created_at: AwareDatetime

    @model_validator(mode="after")
    def _timed_if_correct(self) -> ExportedCost:
        if (self.outcome is Outcome.OK) != (self.cost_us is not None):
            raise ValueError("cost_us goes with the outcome `ok`, and with no other")
        return self


class ExportedVerdict(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    key: _Word
    verdict: dict[str, Any]
    device_fingerprint: _Word
    job_id: str
    created_at: AwareDatetime


class Line(BaseModel):
    model_config = ConfigDict(extra="forbid", ser_json_inf_nan="constants")

    device: Device | None = None
    cost: ExportedCost | None = None
    verdict: ExportedVerdict | None = None
    end: int | None = None  # the number of lines since the header


def write_export(file: Path, lines: Iterable[Line]) -> None:
    """A name that ends in `.gz` is compressed. The file appears whole or not at all."""
    try:
        _refuse_a_stream(file)
        with tempfile.TemporaryDirectory(dir=file.parent) as folder:
            partial, count = Path(folder, file.name), 0
            with gzip.open(partial, "wb", compresslevel=3) if file.suffix == ".gz" else partial.open("wb") as stream:
                stream.write(_json(_Header(format="intarsia-costs", version=EXPORT_VERSION)))
                for line in lines:
                    stream.write(_json(line))
                    count += 1
                stream.write(_json(Line(end=count)))
            os.replace(partial, file)
    except OSError as error:
        raise BadInputError(f"cannot write {file}: {error.strerror}; choose another path") from None


def _refuse_a_stream(file: Path) -> None:
    """An export is written by renaming, which would replace a pipe or a device, and it is read twice."""
    if file.exists() and not file.is_file():
        raise BadInputError(f"{file} is not an ordinary file; give the path of one")


def _json(line: BaseModel) -> bytes:
    return line.model_dump_json(exclude_none=True).encode() + b"\n"


def read_export(file: Path) -> Iterator[Line]:
    texts = _texts(file)
    try:
        version = _Header.model_validate_json(next(texts, (0, ""))[1]).version
    except ValidationError:
        raise BadInputError(f"{file} is not an export of Intarsia's; make one with `intarsia db export`") from None
    if version > EXPORT_VERSION:
        raise BadInputError(
            f"{file} has format version {version}, newer than this Intarsia's {EXPORT_VERSION}; upgrade Intarsia"
        )
    for count, (number, text) in enumerate(texts):
        try:
            line = Line.model_validate_json(text)
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(map(str, fault["loc"])) or "JSON"
            raise BadInputError(f"{file}, line {number}: {place}: {fault['msg']}; export it again") from None
        if line.end is None:
            yield line
        elif line.end == count and next(texts, None) is None:
            return
        else:
            break
    raise BadInputError(f"{file} does not have the lines that it was written with; copy it whole, or export it again")


def _texts(file: Path) -> Iterator[tuple[int, str]]:
    try:
        _refuse_a_stream(file)
        with file.open("rb") as raw:
            compressed = raw.read(2) == b"\x1f\x8b"
        with gzip.open(file, "rt", encoding="utf-8-sig") if compressed else file.open(encoding="utf-8-sig") as stream:
            numbered = enumerate(iter(lambda: stream.readline(_LONGEST_LINE), ""), 1)
            yield from ((number, text) for number, text in numbered if text.strip())
    except (gzip.BadGzipFile, zlib.error, EOFError, UnicodeDecodeError):
        raise BadInputError(f"{file} is damaged, or is not an export of Intarsia's; export it again") from None
    except OSError as error:
        raise BadInputError(f"cannot read {file}: {error.strerror}; check the path") from None
