"""Layouts: checking and converting their text, and the ones that jobs chose."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from intarsia.jobs import TensorLayout

_NOTATION = "relax-placement, xla-layout-mode, dtensor-mesh, dtensor-layout, hlo-sharding, sdy or onnx"

TensorNotation = Literal["xla-layout-mode", "relax-placement", "dtensor-layout", "hlo-sharding", "sdy", "onnx"]


class LayoutRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    notation: str = Field(description=_NOTATION)
    text: str
    shape: list[Annotated[int, Field(ge=0, lt=2**63)]] | None = Field(None, description="The whole tensor's")
    mesh: str | None = Field(None, description="`x=2,y=4`, or a Shardy or DTensor mesh")
    to: str | None = Field(None, description="The notation to convert to")


class LayoutAnswer(BaseModel):
    notation: str
    canonical: str
    parsed: dict[str, Any]
    mesh: str | None
    devices: list[int] | None = Field(description="The ids of the devices that hold a part, in order")
    slices: list[list[tuple[int, int]]] | None = Field(description="For each device, [start, stop) of each axis")


class TunedLayout(TensorLayout):
    job_id: str
    graph_id: str
    device_fingerprint: str
    text: str | None = Field(default=None, description="In the notation that was asked for")
    refusal: str | None = Field(default=None, description="Why that notation has no text for it")
