"""Reads a region as one cuDNN convolution, or says why it is none. No device is needed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from intarsia.backends.cuda_support import Operand, library_anchor, operand_of
from intarsia.devices.device import Precision
from intarsia.errors import UnsupportedError
from intarsia.graph.ir import Graph, Node, Shape
from intarsia.kernels.geometry import Window
from intarsia.layout.order import Layouts, Order, channels_last, moves_data, order_of, row_major

Role = Literal["image", "filters", "residual", "bias", "result"]

_MAX_SPATIAL_AXES = 3


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True)

    shape: Shape  # channels second, whatever the order in memory
    channels_last: bool

    @property
    def order(self) -> Order:
        return (channels_last if self.channels_last else row_major)(len(self.shape))


class Convolution(BaseModel):
    """`result = relu(convolve(image, filters) + residual + bias)`. The groups follow from the filters' shape."""

    model_config = ConfigDict(frozen=True)

    dtype: str
    tensor_cores: bool
    image: Stored
    filters: Stored
    result: Stored  # and the residual
    before: Shape
    after: Shape
    strides: Shape
    dilations: Shape
    residual: bool
    bias: bool
    relu: bool


@dataclass(frozen=True)
class Match:
    convolution: Convolution
    operands: dict[Role, Operand]  # a bias that the convolution has and this lacks is zero
    constants: tuple[str, ...]


def match_convolution(region: Graph, layouts: Layouts, precision: Precision) -> Match:
    node, dtype = library_anchor(region, ("Conv",), "cuDNN")
    image, filters, result = (region.types[name].dims for name in (*node.inputs[:2], node.outputs[0]))
    if len(image) - 2 > _MAX_SPATIAL_AXES:
        raise UnsupportedError(f"cuDNN convolves over {_MAX_SPATIAL_AXES} axes at most")
    groups = node.attr("group", 1)
    if image[1] != filters[1] * groups or filters[0] % groups:
        raise UnsupportedError("the filters of Conv do not fit its input's channels")
    window = Window.of(node, image[2:], result[2:], filters[2:])
    if min(window.before + window.after) < 0:
        raise UnsupportedError("cuDNN takes no negative padding")

    names: dict[Role, str] = {"image": node.inputs[0], "filters": node.inputs[1]}
    if node.operand(2):
        names["bias"] = node.inputs[2]
    constants: list[str] = []
    operands = {role: operand_of(region, name, constants) for role, name in names.items()}
    relu = _read_epilogue(region, node, names)
    operands |= {role: operand_of(region, name, constants) for role, name in names.items()}

    # A tensor that lies the same either way follows its neighbours, since cuDNN is fastest when all agree.
    image_last, result_last = (_is_channels_last(region, layouts, name) for name in (names["image"], *region.outputs))
    image_last = bool(result_last) if image_last is None else image_last
    result_last = image_last if result_last is None else result_last
    filters_last = None if names["filters"] in region.constants else _is_channels_last(region, layouts, node.inputs[1])
    if "residual" in names and _is_channels_last(region, layouts, names["residual"]) not in (None, result_last):
        raise UnsupportedError("cuDNN needs the residual in the layout of the result")

    # A convolution over one axis is given a second, of size 1, for which cuDNN has its tuned engines.
    missing = int(len(image) == 3)

    def stored(shape: Shape, last: bool) -> Stored:
        return Stored(shape=(*shape[:2], *(1,) * missing, *shape[2:]), channels_last=last)

    convolution = Convolution(
        dtype=dtype.name,
        tensor_cores=dtype != np.float32 or precision == "tf32",
        image=stored(image, image_last),
        filters=stored(filters, image_last if filters_last is None else filters_last),
        result=stored(result, result_last),
        before=(0,) * missing + window.before,
        after=(0,) * missing + window.after,
        strides=(1,) * missing + window.strides,
        dilations=(1,) * missing + window.dilations,
        residual="residual" in names,
        bias="bias" in names or "residual" in names or relu,  # no precompiled engine has an epilogue without one
        relu=relu,
    )
    return Match(convolution, operands, tuple(constants))


def _read_epilogue(region: Graph, convolution: Node, names: dict[Role, str]) -> bool:
    """Add the tensors that are summed with the convolution to `names`, and tell whether a ReLU follows."""
    current, relu = convolution.outputs[0], False
    shape = region.types[current].dims
    per_channel = (1, shape[1], *(1,) * (len(shape) - 2))
    for node in (node for node in region.nodes if node is not convolution):
        if relu or node.kind not in ("Add", "Sum", "Relu") or node.inputs.count(current) != 1:
            raise UnsupportedError(f"cuDNN fuses sums and then a ReLU after a convolution, not this {node.kind}")
        for name in (name for name in node.inputs if name != current):
            dims = region.types[name].dims
            if "bias" not in names and (1,) * (len(shape) - len(dims)) + dims == per_channel:
                names["bias"] = name
            elif "residual" not in names and dims == shape:
                names["residual"] = name
            else:
                raise UnsupportedError("cuDNN adds one bias for each channel and one whole tensor at most")
        current, relu = node.outputs[0], node.kind == "Relu"
    return relu


def _is_channels_last(region: Graph, layouts: Layouts, name: str) -> bool | None:
    """None if the two layouts are the same for this shape."""
    shape = region.types[name].dims
    order, last = order_of(layouts, name, len(shape)), channels_last(len(shape))
    if moves_data(shape, order) and order != last:
        raise UnsupportedError("cuDNN takes channels first or channels last, and no other order")
    return moves_data(shape, order) if moves_data(shape, last) else None
