"""Writes a convolution or an attention as a graph of cuDNN's frontend."""

from __future__ import annotations

from typing import Any

from intarsia.runtime.cuda.cudnn.problems import AttentionProblem, ConvolutionProblem, HeadLayout, ImageLayout

CudnnProblem = ConvolutionProblem | AttentionProblem

_ROLES = ("image", "filters", "residual", "bias", "queries", "keys", "values", "mask", "result")
UIDS = {role: uid for uid, role in enumerate(_ROLES, start=1)}
_DATA_TYPES = {"float32": "FLOAT", "float16": "HALF", "bfloat16": "BFLOAT16"}

# cuDNN multiplies the scores by log2(e). That would take a mask of the least float to minus infinity, and turn a row
# that is masked whole into zeros. So scores are raised to a floor, with a slope that keeps minus infinity itself.
_SCORE_FLOOR, _SLOPE_BELOW_FLOOR = -(2.0**100), 2.0**-60


def graph_of(cudnn: Any, problem: CudnnProblem, handle: int) -> Any:
    graph = cudnn.pygraph(
        io_data_type=getattr(cudnn.data_type, _DATA_TYPES[problem.dtype]),
        intermediate_data_type=cudnn.data_type.FLOAT,
        compute_data_type=cudnn.data_type.FLOAT,
        handle=handle,
    )
    result = _attend(cudnn, graph, problem) if isinstance(problem, AttentionProblem) else _convolve(graph, problem)
    result.set_output(True).set_uid(UIDS["result"])
    result.set_dim(list(problem.result.shape)).set_stride(list(problem.result.strides))
    return graph


def _tensor(graph: Any, role: str, stored: ImageLayout | HeadLayout) -> Any:
    return graph.tensor(dim=list(stored.shape), stride=list(stored.strides), uid=UIDS[role])


def _attend(cudnn: Any, graph: Any, attention: AttentionProblem) -> Any:
    def masked(inner: Any, scores: Any) -> Any:
        return inner.relu(input=inner.add(a=scores, b=mask), lower_clip=_SCORE_FLOOR, negative_slope=_SLOPE_BELOW_FLOOR)

    if attention.mask:
        mask = _tensor(graph, "mask", attention.mask)
        mask.set_data_type(getattr(cudnn.data_type, _DATA_TYPES[attention.mask_dtype or attention.dtype]))
    result, _ = graph.sdpa(
        q=_tensor(graph, "queries", attention.queries),
        k=_tensor(graph, "keys", attention.keys),
        v=_tensor(graph, "values", attention.values),
        score_mod=masked if attention.mask else None,
        attn_scale=attention.scale,
        generate_stats=False,
    )
    return result


def _convolve(graph: Any, convolution: ConvolutionProblem) -> Any:
    result = convolution.result
    value = graph.conv_fprop(
        image=_tensor(graph, "image", convolution.image),
        weight=_tensor(graph, "filters", convolution.filters),
        pre_padding=list(convolution.before),
        post_padding=list(convolution.after),
        stride=list(convolution.strides),
        dilation=list(convolution.dilations),
    )
    # The precompiled engines add the residual before the bias.
    if convolution.residual:
        value = graph.add(a=value, b=_tensor(graph, "residual", result))
    if convolution.bias:
        shape = tuple(extent if axis == 1 else 1 for axis, extent in enumerate(result.shape))
        bias = ImageLayout(shape=shape, channels_last=result.channels_last)
        value = graph.bias(input=value, bias=_tensor(graph, "bias", bias))
    return graph.relu(input=value) if convolution.relu else value
