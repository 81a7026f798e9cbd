"""A first layer that begins with a Cast. One generated kernel casts the image, turns it channels last and pads it.

cuDNN's tensor-core kernels read 4 or 8 channels at a time, and a picture has 3.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from onnx.helper import make_attribute

from intarsia.backends.cuda.convolution import FOLDED_CONVOLUTION, match_convolution
from intarsia.devices.device import Target
from intarsia.errors import UnsupportedError
from intarsia.graph.ir import HALF_TYPES, Graph, Node, ValueType
from intarsia.graph.sizes import fixed
from intarsia.layout.order import Layouts, channels_last
from intarsia.runtime.cuda.cudnn.step import CudnnCall

PADDED_CHANNELS = (4, 8)
_CAST_FIRST = FOLDED_CONVOLUTION.replace("Conv(_,", "Conv(Cast(_),")
PADDED_PATTERNS = [_CAST_FIRST, f"Relu({_CAST_FIRST})"]


def begins_with_cast(region: Graph) -> bool:
    return region.nodes[0].kind == "Cast" and any(node.kind == "Conv" for node in region.nodes)


def channel_choices(region: Graph) -> list[int]:
    channels = region.types[region.nodes[0].outputs[0]].dims[1]
    return [count for count in PADDED_CHANNELS if count >= channels]


def match_padded(
    region: Graph, layouts: Layouts, target: Target, channels: int | None = None
) -> tuple[CudnnCall, tuple[str, ...]]:
    """The call on the padded image. By default it has as few channels as will do."""
    cast, rest = region.nodes[0], region.extract(range(1, len(region.nodes)))
    image = region.types[cast.outputs[0]]
    if rest.inputs != cast.outputs or rest.outputs != region.outputs or region.inputs != cast.inputs:
        raise UnsupportedError("cuDNN takes a Cast only of a convolution's image, and with no other input")
    inner = {**layouts, cast.outputs[0]: channels_last(len(image.dims))}
    match = match_convolution(rest, inner, target.precision, "cuDNN")
    problem = match.convolution
    narrows = region.types[cast.inputs[0]].dtype == np.float32 and image.element in HALF_TYPES
    plain = match.weights and match.operands.keys() == {"image"} and problem.filters.shape[1] == image.dims[1]
    if not (narrows and plain and image.dims[1] < max(PADDED_CHANNELS)):
        raise UnsupportedError("cuDNN takes a Cast only of a float32 image with few channels, and constant filters")
    count = channels or channel_choices(region)[0]
    padded = {
        role: stored.model_copy(update={"shape": (stored.shape[0], count, *stored.shape[2:]), "channels_last": True})
        for role, stored in (("image", problem.image), ("filters", problem.filters))
    }
    call = CudnnCall(problem=problem.model_copy(update=padded), operands=match.operands, weights=match.weights)
    return call, match.constants


def padding_region(region: Graph, layouts: Layouts, channels: int) -> tuple[Graph, Layouts]:
    """What the generated kernel does."""
    cast = region.nodes[0]
    image, padded = region.types[cast.outputs[0]], f"{cast.outputs[0]}\0padded"
    batch, own, *pixels = image.extents
    pads = [0] * len(image.dims) + [0, channels - fixed(own)] + [0] * len(pixels)
    pad = Node("pad", "Pad", cast.outputs, (padded,), {"pads": make_attribute("pads", pads)})
    types = {**region.types, padded: ValueType(image.element, (batch, channels, *pixels))}
    orders = {name: layouts[name] for name in cast.inputs if name in layouts} | {padded: channels_last(len(image.dims))}
    return replace(region, nodes=(cast, pad), outputs=(padded,), types=types, constants={}), orders
