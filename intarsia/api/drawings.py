"""One level of a plan's graph, laid out. Lengths are in pixels, from the top left."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel, Field

BoxKind = Literal["partition", "node", "group", "tensor", "conversion", "collective"]


class Box(BaseModel):
    kind: BoxKind
    title: str
    detail: str = ""
    backend: str | None = Field(default=None, description="For a group, the one that takes most of its time")
    cost_us: float | None = None
    modelled: bool = Field(default=False, description="Whether any of the cost came from a formula, and not a timer")
    start: int | None = Field(default=None, description="The first partition, or node, that it holds or stands for")
    stop: int | None = Field(default=None, description="One past the last")
    x: float = Field(default=0, description="Of its centre")
    y: float = 0
    width: float
    height: float


class Arrow(BaseModel):
    source: int = Field(description="An index into `boxes`")
    target: int
    tensors: list[str]
    points: list[tuple[float, float]] = Field(default=[], description="A start, then three for each cubic curve")


class Drawing(BaseModel):
    width: float = 0
    height: float = 0
    boxes: list[Box]
    arrows: list[Arrow]
