"""The convolutions and attentions that cuDNN is asked for, as a plan stores them."""

from __future__ import annotations

from pydantic import BaseModel, ConfigDict

from intarsia.graph.sizes import Extents
from intarsia.graph.types import Shape
from intarsia.layout.order import Order, channels_last, row_major, strides
from intarsia.runtime.cuda.sized import CallExtent


class ImageLayout(BaseModel):
    model_config = ConfigDict(frozen=True)

    shape: tuple[CallExtent, ...]  # channels second, whatever the order in memory
    channels_last: bool
    first_channel: int = 0  # in a tensor that has `spare_channels` more, such as the result of a Concat
    spare_channels: int = 0

    @property
    def order(self) -> Order:
        return (channels_last if self.channels_last else row_major)(len(self.shape))

    @property
    def strides(self) -> Extents:
        return strides((self.shape[0], self.shape[1] + self.spare_channels, *self.shape[2:]), self.order)


class ConvolutionProblem(BaseModel):
    """`result = relu(convolve(image, filters) + residual + bias)`. The groups follow from the filters' shape."""

    model_config = ConfigDict(frozen=True)

    dtype: str
    tensor_cores: bool
    image: ImageLayout
    filters: ImageLayout
    result: ImageLayout  # and the residual
    before: Shape
    after: Shape
    strides: Shape
    dilations: Shape
    residual: bool
    bias: bool
    relu: bool


class HeadLayout(BaseModel):
    """A tensor of `[batch, head, row, column]` within an operand. Distances are in elements."""

    model_config = ConfigDict(frozen=True)

    shape: tuple[CallExtent, ...]
    strides: tuple[CallExtent, ...]
    start: CallExtent


class AttentionProblem(BaseModel):
    """`result = softmax(scale * queries @ transposed keys + mask) @ values`"""

    model_config = ConfigDict(frozen=True)

    dtype: str
    scale: float
    queries: HeadLayout
    keys: HeadLayout
    values: HeadLayout
    mask: HeadLayout | None
    mask_dtype: str | None = None  # by default, `dtype`
    result: HeadLayout
