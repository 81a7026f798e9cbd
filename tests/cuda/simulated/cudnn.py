"""Has the real cuDNN plan for a described device, and runs its graphs in NumPy from cuDNN's own account of them."""

import itertools
import json
import struct
from functools import partial
from types import SimpleNamespace

import numpy as np

from intarsia.graph.ir import BFLOAT16
from intarsia.runtime.cuda.cudnn import library
from tests.cuda.simulated import card

# Enough of a compute capability 9.0 device for cuDNN's heuristics. It was not read from a card.
_DEVICE = {
    "deviceName": "Simulated",
    "deviceVer": 900,
    "driverVer": 13000,
    "multiProcessorCount": 132,
    "warpSize": 32,
    "maxSharedMemoryPerBlock": 48 << 10,
    "maxSharedMemoryPerBlockOptin": 227 << 10,
    "reservedSharedMemoryPerBlock": 1 << 10,
    "maxRegistersPerSM": 1 << 16,
    "regsPerBlock": 1 << 16,
    "maxCtasPerSM": 32,
    "maxThreadsPerBlock": 1024,
    "maxThreadsPerSM": 2048,
    "totalGlobalMem": 80 << 30,
    "l2CacheSize": 50 << 20,
    "smClockRateKHz": 1_980_000,
    "memClockRateKHz": 2_619_000,
    "maxBlockSize": [1024, 1024, 64],
    "maxGridSize": [2**31 - 1, 65535, 65535],
    "supportCoopLaunch": 1,
    "pciDeviceId": 0,
    "isTccDriver": 0,
    "cudaDeviceId": 0,
}
_DTYPES = {"FLOAT": np.float32, "HALF": np.float16, "BFLOAT16": BFLOAT16}


def _convolve(node, image, filters):
    assert node["math_mode"] == "CROSS_CORRELATION"
    padded = np.pad(image, [(0, 0), (0, 0), *zip(node["pre_padding"], node["post_padding"], strict=True)])
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(filters.shape[2:], node["dilation"], strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(padded, spans, range(2, image.ndim))
    windows = windows[(..., *(slice(None, None, step) for step in node["stride"] + node["dilation"]))]
    groups, places, taps = image.shape[1] // filters.shape[1], "xyz"[: len(spans)], "uvw"[: len(spans)]
    parts = zip(np.split(windows, groups, axis=1), np.split(filters, groups), strict=True)
    return np.concatenate([np.einsum(f"nc{places}{taps},kc{taps}->nk{places}", *part) for part in parts], axis=1)


class _ScoreGraph:
    """Takes the place of the graph that cuDNN hands to a `score_mod`, which its account of a graph leaves out."""

    def __init__(self, pointers):
        self._pointers = pointers

    def add(self, a, b):
        dtype = _DTYPES[b.get_data_type().name]
        return a + card.strided(self._pointers.pop(b.get_uid()), dtype, b.get_dim(), b.get_stride()).astype(np.float32)

    def relu(self, input, lower_clip, negative_slope):
        return np.maximum(input, lower_clip + negative_slope * (input - lower_clip))


def _attend(node, operands, modify):
    """As in the source of cuDNN's kernels: in float32 and base 2, and with zeros for a row of minus infinities."""
    assert not (node["alibi_mask"] or node["padding_mask"] or node["generate_stats"])
    assert node["left_bound"] is node["right_bound"] is node["dropout_probability"] is None
    (scale,) = struct.unpack(">f", bytes.fromhex(node["attn_scale_value"]))
    with np.errstate(over="ignore"):
        scores = modify((scale * operands["Q"] @ operands["K"].mT).astype(np.float32))
        scores = (scores + operands.get("Bias", 0)).astype(np.float32) * np.float32(np.log2(np.e))
    peak = scores.max(axis=-1, keepdims=True)
    shares = np.exp2(scores - np.where(peak == -np.inf, 0, peak))
    total = shares.sum(axis=-1, keepdims=True)
    return shares / np.where(total == 0, 1, total) @ operands["V"]


def _interpret(description, pointers, score_mod, keeps_nan):
    dtype, unread = _DTYPES[description["context"]["io_data_type"]], dict(pointers)
    tensors = {
        int(uid): card.strided(unread.pop(int(uid)), dtype, tensor["dim"], tensor["stride"])
        for uid, tensor in description["tensors"].items()
        if not tensor["is_virtual"]
    }
    read = {uid for node in description["nodes"] for uid in node["inputs"].values()}
    values = {uid: tensor.astype(np.float64) for uid, tensor in tensors.items() if uid in read}
    pointwise = {"ADD": np.add, "RELU_FWD": partial(np.maximum if keeps_nan else np.fmax, 0)}
    for node in description["nodes"]:
        operands = {port: values[uid] for port, uid in node["inputs"].items()}
        (result,) = node["outputs"].values()
        if node["tag"] == "CONV_FPROP":
            values[result] = _convolve(node, operands["X"], operands["W"])
        elif node["tag"] == "SDPA":
            values[result] = _attend(node, operands, partial(score_mod or (lambda _, s: s), _ScoreGraph(unread)))
        else:
            values[result] = pointwise[node["mode"]](*operands.values())
    assert not unread and not any(pointer % 16 for pointer in pointers.values())
    assert values[result].shape == tensors[result].shape
    tensors[result][...] = values[result]


def plan_without_a_card(patch):
    cudnn = library.frontend()
    real_graph = cudnn.pygraph

    def graph_without_handle(handle, **options):
        device = cudnn.create_device_properties(json.dumps(_DEVICE))
        return real_graph(sm_version=90, device_property=device, **options)

    patch.setattr(cudnn, "pygraph", graph_without_handle)


def _leave_attention_unplanned(patch, graph_class):
    """Its engines need a driver even to plan; see `driver.py`. Gives each attention's account of itself."""
    accounts, build = {}, graph_class.build_operation_graph

    def remember_and_build(graph):
        if '"SDPA"' in repr(graph):
            accounts[graph] = json.loads(repr(graph))  # building turns the keys round
        build(graph)

    def answer(name, value):
        real = getattr(graph_class, name)
        patch.setattr(graph_class, name, lambda graph, *given: value if graph in accounts else real(graph, *given))

    patch.setattr(graph_class, "build_operation_graph", remember_and_build)
    for name in ("create_execution_plans", "check_support", "build_plan_at_index"):
        answer(name, None)
    answer("get_execution_plan_count", 1)
    answer("get_plan_name_at_index", "unplanned")
    answer("get_workspace_size_plan_at_index", 256)
    return accounts


def install(patch):
    """Gives the log of executions."""
    cudnn, log = library.frontend(), []
    streams, handles = {}, itertools.count(1)
    attentions = _leave_attention_unplanned(patch, cudnn.pygraph)
    score_mods, sdpa = {}, cudnn.pygraph.sdpa

    def remember_score_mod(graph, **options):
        score_mods[graph] = options.get("score_mod")
        return sdpa(graph, **options)

    def execute(graph, var_pack, workspace, index, handle, *overrides):
        stream = card.state.streams[streams[handle]]
        if nbytes := graph.get_workspace_size_plan_at_index(index):
            stream.enqueue(lambda: card.scribble(workspace, nbytes))
        description = attentions.get(graph) or json.loads(repr(graph))
        log.append(SimpleNamespace(plan=graph.get_plan_name_at_index(index), handle=handle, graph=description))
        # Only this engine has the note STRICT_NAN_PROP; a test asks the real library.
        keeps_nan = log[-1].plan.partition("_")[0] == "eng0"
        stream.enqueue(lambda: _interpret(description, var_pack, score_mods.get(graph), keeps_nan))

    patch.setattr(cudnn.pygraph, "sdpa", remember_score_mod)
    patch.setattr(cudnn.pygraph, "_execute_plan_at_index", execute)
    plan_without_a_card(patch)
    patch.setattr(cudnn, "create_handle", lambda: next(handles))
    patch.setattr(cudnn, "set_stream", streams.__setitem__)
    return log
