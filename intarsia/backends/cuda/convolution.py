"""Reads a region as one convolution with its epilogue, or says why it is none. No device is needed."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from intarsia.backends.cuda.support import library_anchor, operand_of
from intarsia.devices.device import Precision
from intarsia.errors import UnsupportedError
from intarsia.graph.ir import Graph, Node
from intarsia.graph.sizes import Extents, fixed, highest
from intarsia.kernels.geometry import Window
from intarsia.kernels.lowering.movement import PLACE
from intarsia.layout.order import Layouts, channels_last, moves_data, order_of
from intarsia.runtime.cuda.cudnn.problems import ConvolutionProblem, ImageLayout
from intarsia.runtime.cuda.operands import ALIGNED_BYTES, Operand
from intarsia.runtime.cuda.weights import ChannelFold, FoldedWeights, FoldOp

_MAX_SPATIAL_AXES = 3

FOLDED_CONVOLUTION = "Add?(Mul?(BatchNormalization?(Add?(Conv(_, _, ...), const), ...), const), const)"
# A pattern gives only its first match, and either side of a sum may be a convolution.
_SUMS = tuple(f"Add({pair}) | Sum({pair})" for pair in (f"{FOLDED_CONVOLUTION}, _", f"_, {FOLDED_CONVOLUTION}"))
CONVOLUTION_PATTERNS = [pattern for total in (FOLDED_CONVOLUTION, *_SUMS) for pattern in (total, f"Relu({total})")]


@dataclass(frozen=True)
class ConvolutionMatch:
    convolution: ConvolutionProblem
    operands: dict[str, Operand]  # the image and residual, and the filters and bias unless `weights` gives them
    weights: FoldedWeights | None
    constants: tuple[str, ...]


def match_convolution(region: Graph, layouts: Layouts, precision: Precision, library: str) -> ConvolutionMatch:
    node, dtype = library_anchor(region, ("Conv",), library)
    image, filters, result = (region.types[name].extents for name in (*node.inputs[:2], node.outputs[0]))
    if len(image) - 2 > _MAX_SPATIAL_AXES:
        raise UnsupportedError(f"{library} convolves over {_MAX_SPATIAL_AXES} axes at most")
    groups = node.attr("group", 1)
    if image[1] != filters[1] * groups or filters[0] % groups:
        raise UnsupportedError("the filters of Conv do not fit its input's channels")
    window = Window.of(node, image[2:], result[2:], filters[2:])
    if region.types[node.inputs[1]].ranged:
        raise UnsupportedError(f"{library} takes filters of a fixed size only")
    if min(map(fixed, window.before + window.after)) < 0:
        raise UnsupportedError(f"{library} takes no negative padding")

    constants: list[str] = []
    for name in node.reads:  # so that a node in front is refused as such
        operand_of(region, name, constants)
    epilogue = _ConvolutionEpilogue(region, node, constants, library)
    names, weights = epilogue.names, None
    operands = {role: operand_of(region, name, constants) for role, name in names.items()}
    if operands["filters"][0] == "constant":
        weights = FoldedWeights(constant=operands.pop("filters")[1], channel_axis=0, folds=tuple(epilogue.folds))

    # A tensor that lies the same either way follows its neighbours, since cuDNN is fastest when all agree.
    image_last, result_last = (_is_channels_last(region, layouts, name) for name in (names["image"], *region.outputs))
    image_last = bool(result_last) if image_last is None else image_last
    result_last = image_last if result_last is None else result_last
    filters_last = None if names["filters"] in region.constants else _is_channels_last(region, layouts, node.inputs[1])
    if "residual" in names and _is_channels_last(region, layouts, names["residual"]) not in (None, result_last):
        raise UnsupportedError(f"{library} needs the residual in the layout of the result")

    # A convolution over one axis is given a second, of size 1, for which cuDNN has its tuned engines.
    missing = int(len(image) == 3)

    def stored(shape: Extents, last: bool) -> ImageLayout:
        return ImageLayout(shape=(*shape[:2], *(1,) * missing, *shape[2:]), channels_last=last)

    convolution = ConvolutionProblem(
        dtype=dtype.name,
        tensor_cores=dtype != np.float32 or precision == "tf32",
        image=stored(image, image_last),
        filters=stored(filters, image_last if filters_last is None else filters_last),
        result=_placed(region, stored(result, result_last), "residual" in names),
        before=(0,) * missing + tuple(map(fixed, window.before)),
        after=(0,) * missing + tuple(map(fixed, window.after)),
        strides=(1,) * missing + window.strides,
        dilations=(1,) * missing + window.dilations,
        residual="residual" in names,
        # Each of cuDNN's precompiled epilogues has a bias.
        bias=bool(epilogue.folds or epilogue.relu or {"bias", "residual"} & names.keys()),
        relu=epilogue.relu,
    )
    return ConvolutionMatch(convolution, operands, weights, tuple(constants))


def library_takes(backend: str, region: Graph, layouts: Layouts) -> bool:
    """Whether a convolution that was given to a GPU library is still one call once its tensors are windows."""
    if backend not in ("cublas", "cudnn"):
        return False
    try:
        match_convolution(region, layouts, "fp32", backend)
    except UnsupportedError:
        return False
    return True


def _placed(region: Graph, result: ImageLayout, has_residual: bool) -> ImageLayout:
    """The result as it lies in the region's output, which is larger where a Concat is written in place."""
    last = region.nodes[-1]
    if last.kind != PLACE:
        return result
    part, whole = (region.types[name].extents for name in (last.inputs[0], last.outputs[0]))
    first, unit = last.attr("starts")[1], ALIGNED_BYTES // region.types[last.inputs[0]].element.itemsize
    among_channels = (part[0], part[2:]) == (whole[0], whole[2:]) and result.channels_last
    if has_residual or not among_channels or first % unit or whole[1] % unit:
        raise UnsupportedError("a convolution writes only into aligned channels, last in order, with no residual")
    return result.model_copy(update={"first_channel": first, "spare_channels": fixed(whole[1] - part[1])})


class _ConvolutionEpilogue:
    """Sorts what follows a convolution into steps folded into its filters, tensors that are added, and a ReLU."""

    def __init__(self, region: Graph, convolution: Node, constants: list[str], library: str) -> None:
        self._region, self._constants, self._library = region, constants, library
        self.names = {"image": convolution.inputs[0], "filters": convolution.inputs[1]}
        self.folds: list[ChannelFold] = []
        self.relu = False
        current = convolution.outputs[0]
        self._shape = region.types[current].extents
        if bias := convolution.operand(2):
            self._add_bias(bias)
        for node in (node for node in region.nodes if node is not convolution and node.kind != PLACE):
            others = [name for name in node.inputs if name != current]
            if self.relu or len(others) != len(node.inputs) - 1 or not self._absorb(node, others):
                raise UnsupportedError(
                    f"{library} fuses constant factors, sums and then a ReLU after a convolution, not this {node.kind}"
                )
            current = node.outputs[0]

    def _absorb(self, node: Node, others: list[str]) -> bool:
        may_scale = "residual" not in self.names and self._may_fold(others)
        if node.kind == "Relu":
            self.relu = True
        elif node.kind in ("Add", "Sum"):
            for name in others:
                self._add(name)
        elif node.kind == "Mul" and may_scale and (self._per_channel(others[0]) or not self._extents(others[0])):
            self._fold("multiply", others)
        elif node.kind == "BatchNormalization" and may_scale and self._only_infers(node):
            self._fold("normalize", others, node.attr("epsilon", 1e-5))
        else:
            return False
        return True

    def _extents(self, name: str) -> Extents:
        return self._region.types[name].extents

    def _per_channel(self, name: str) -> bool:
        dims, rank = self._extents(name), len(self._shape)
        return (1,) * (rank - len(dims)) + dims == (1, self._shape[1], *(1,) * (rank - 2))

    def _only_infers(self, node: Node) -> bool:
        by_channel = all(self._extents(name) == self._shape[1:2] for name in node.inputs[1:])
        return by_channel and len(node.writes) == 1 and not node.attr("training_mode", 0)

    def _may_fold(self, names: list[str]) -> bool:
        return "bias" not in self.names and all(n in self._region.constants for n in (self.names["filters"], *names))

    def _fold(self, op: FoldOp, names: list[str], epsilon: float = 0) -> None:
        numbers = tuple(operand_of(self._region, name, self._constants)[1] for name in names)
        self.folds.append(ChannelFold(op=op, constants=numbers, epsilon=epsilon))

    def _add_bias(self, name: str) -> None:
        if self._may_fold([name]):
            self._fold("add", [name])
        else:
            self.names["bias"] = name

    def _add(self, name: str) -> None:
        if self._per_channel(name) and (self._may_fold([name]) or not (self.folds or "bias" in self.names)):
            self._add_bias(name)
        elif "residual" not in self.names and self._extents(name) == self._shape:
            self.names["residual"] = name
        else:
            raise UnsupportedError(f"{self._library} adds one bias for each channel and one whole tensor at most")


def _is_channels_last(region: Graph, layouts: Layouts, name: str) -> bool | None:
    """None if the two layouts are the same for this shape."""
    shape = tuple(map(highest, region.types[name].extents))
    order, last = order_of(layouts, name, len(shape)), channels_last(len(shape))
    if moves_data(shape, order) and order != last:
        raise UnsupportedError("a convolution takes channels first or channels last, and no other order")
    return moves_data(shape, order) if moves_data(shape, last) else None
