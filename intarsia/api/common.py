"""What the bodies of several areas share."""

from __future__ import annotations

from typing import Annotated, Generic, TypeVar

from pydantic import BaseModel, Field

DIGEST_PATTERN = "^[0-9a-f]{64}$"
MAX_NAME_LENGTH = 255
Digest = Annotated[str, Field(pattern=DIGEST_PATTERN, description="SHA-256, in lower-case hexadecimal")]
Dims = Annotated[dict[str, Annotated[int, Field(ge=0, lt=2**31)]], Field(description="Sizes of symbolic dimensions")]
Item = TypeVar("Item")


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next_cursor: str | None = Field(default=None, description="Pass as `cursor` for the next page; null on the last")


class InvalidField(BaseModel):
    field: str
    message: str


class ProblemDocument(BaseModel):
    """An RFC 9457 problem document."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[InvalidField] = []
