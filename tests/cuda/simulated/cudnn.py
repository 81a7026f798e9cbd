"""Has the real cuDNN plan for a described device, and runs its graphs in NumPy from cuDNN's own account of them."""

import itertools
import json
import struct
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


def _attend(node, operands):
    assert not (node["alibi_mask"] or node["padding_mask"] or node["generate_stats"])
    assert node["left_bound"] is node["right_bound"] is node["dropout_probability"] is None
    (scale,) = struct.unpack(">f", bytes.fromhex(node["attn_scale_value"]))
    scores = scale * operands["Q"] @ operands["K"].mT + operands.get("Bias", 0)
    shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return shares / shares.sum(axis=-1, keepdims=True) @ operands["V"]


def _interpret(description, pointers):
    dtype = _DTYPES[description["context"]["io_data_type"]]
    tensors = {
        int(uid): card.strided(pointers[int(uid)], dtype, tensor["dim"], tensor["stride"])
        for uid, tensor in description["tensors"].items()
        if not tensor["is_virtual"]
    }
    assert tensors.keys() == pointers.keys() and not any(pointer % 16 for pointer in pointers.values())
    read = {uid for node in description["nodes"] for uid in node["inputs"].values()}
    values = {uid: tensor.astype(np.float64) for uid, tensor in tensors.items() if uid in read}
    for node in description["nodes"]:
        operands = {port: values[uid] for port, uid in node["inputs"].items()}
        (result,) = node["outputs"].values()
        if node["tag"] == "CONV_FPROP":
            values[result] = _convolve(node, operands["X"], operands["W"])
        elif node["tag"] == "SDPA":
            values[result] = _attend(node, operands)
        else:
            values[result] = {"ADD": np.add, "RELU_FWD": lambda x: np.maximum(x, 0)}[node["mode"]](*operands.values())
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

    def execute(graph, var_pack, workspace, index, handle, *overrides):
        stream = card.state.streams[streams[handle]]
        if nbytes := graph.get_workspace_size_plan_at_index(index):
            stream.enqueue(lambda: card.scribble(workspace, nbytes))
        description = attentions.get(graph) or json.loads(repr(graph))
        log.append(SimpleNamespace(plan=graph.get_plan_name_at_index(index), handle=handle, graph=description))
        stream.enqueue(lambda: _interpret(description, var_pack))

    patch.setattr(cudnn.pygraph, "_execute_plan_at_index", execute)
    plan_without_a_card(patch)
    patch.setattr(cudnn, "create_handle", lambda: next(handles))
    patch.setattr(cudnn, "set_stream", streams.__setitem__)
    return log
