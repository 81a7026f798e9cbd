"""Has the real cuDNN plan for a described device, and runs its graphs in NumPy from cuDNN's own account of them."""

import itertools
import json
from types import SimpleNamespace

import numpy as np

from intarsia.backends.cudnn import library
from intarsia.graph.ir import BFLOAT16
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


def _interpret(description, pointers):
    tensors = {
        int(uid): card.strided(pointers[int(uid)], _DTYPES[tensor["data_type"]], tensor["dim"], tensor["stride"])
        for uid, tensor in description["tensors"].items()
        if not tensor["is_virtual"]
    }
    assert tensors.keys() == pointers.keys()
    values = {uid: tensor.astype(np.float64) for uid, tensor in tensors.items()}
    for node in description["nodes"]:
        operands = {port: values[uid] for port, uid in node["inputs"].items()}
        (result,) = node["outputs"].values()
        if node["tag"] == "CONV_FPROP":
            values[result] = _convolve(node, operands["X"], operands["W"])
        else:
            values[result] = {"ADD": np.add, "RELU_FWD": lambda x: np.maximum(x, 0)}[node["mode"]](*operands.values())
    assert values[result].shape == tensors[result].shape
    tensors[result][...] = values[result]


def install(patch):
    """Gives the log of executions."""
    cudnn, log = library.frontend(), []
    real_graph, streams, handles = cudnn.pygraph, {}, itertools.count(1)

    def graph_without_handle(handle, **options):
        device = cudnn.create_device_properties(json.dumps(_DEVICE))
        return real_graph(sm_version=90, device_property=device, **options)

    def execute(graph, var_pack, workspace, index, handle, *overrides):
        if nbytes := graph.get_workspace_size_plan_at_index(index):
            card.block_at(workspace, nbytes)
        description = json.loads(repr(graph))
        log.append(SimpleNamespace(plan=graph.get_plan_name_at_index(index), handle=handle, graph=description))
        card.state.streams[streams[handle]].enqueue(lambda: _interpret(description, var_pack))

    patch.setattr(real_graph, "_execute_plan_at_index", execute)
    patch.setattr(cudnn, "pygraph", graph_without_handle)
    patch.setattr(cudnn, "create_handle", lambda: next(handles))
    patch.setattr(cudnn, "destroy_handle", lambda handle: None)
    patch.setattr(cudnn, "set_stream", streams.__setitem__)
    return log
