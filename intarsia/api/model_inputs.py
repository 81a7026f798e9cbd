"""What a model takes, so that a job can be asked for before the model is opened."""

from __future__ import annotations

from pydantic import BaseModel, Field


class ModelInputs(BaseModel):
    types: dict[str, str] = Field(description="By input, as in `int64[batch,128]`")
    dims: list[str] = Field(description="The symbolic dimensions that a job must give sizes to")
