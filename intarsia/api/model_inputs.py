"""What a model takes, so that a job can be asked for before the model is opened."""

from __future__ import annotations

from pydantic import BaseModel, ConfigDict, Field

from intarsia.api.common import Digest, Dims


class InputTrial(BaseModel):
    """Sizes or a sample to hold against a model."""

    model_config = ConfigDict(extra="forbid")

    dims: Dims = Field(default={})
    sample: Digest | None = Field(default=None, description="A blob with sample inputs, as .npz")


class ModelInputs(BaseModel):
    types: dict[str, str] = Field(description="By input, as in `int64[batch,128]`")
    dims: list[str] = Field(description="The symbolic dimensions that a job must give sizes to")
    sample_dims: dict[str, int] = Field(default={}, description="The sizes that the sample gives them")
