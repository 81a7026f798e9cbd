"""Models, and the files that they are made of."""

from __future__ import annotations

from datetime import datetime

from pydantic import BaseModel, ConfigDict, Field

from intarsia.api.common import MAX_NAME_LENGTH, Digest


class Blob(BaseModel):
    sha256: Digest
    size: int


class GraphManifest(BaseModel):
    """A model whose files were sent to `PUT /v1/blobs/{sha256}`."""

    model_config = ConfigDict(extra="forbid")

    model: Digest
    weights: dict[str, Digest] = Field(
        default={}, description="External weight files, by the location that the model gives"
    )
    name: str = Field(default="", max_length=MAX_NAME_LENGTH)
    weights_omitted: bool = Field(
        default=False, description="Admit the model without its weight files. It can be partitioned, but not tuned."
    )


class StoredGraph(BaseModel):
    id: str
    name: str = Field(description="The latest that an upload gave it")
    model: Digest
    weights: dict[str, Digest]
    size: int = Field(description="Bytes, with the weight files")
    created_at: datetime
