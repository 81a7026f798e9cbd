"""DTensor's annotations on an ONNX model, read and written by the rules of TensorFlow's own functions.

They live in `metadata_props`, under the names that they have in MLIR, so the model still runs anywhere.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import onnx

from intarsia.errors import BadInputError
from intarsia.layout.notations.dtensor import DTensorLayout, DTensorMesh
from intarsia.layout.sharding import Sharding
from intarsia.layout.syntax import InexpressibleError

LAYOUT = "_layout"  # on a node: a JSON array with a layout, or "", for each result
MESH = "_mesh"
WRAPPER = "tf.DTensorLayout"  # on an Identity node: the layout that it gives its operand
ARGUMENT_LAYOUT = "tf._layout"
DEFAULT_LAYOUT = "tf._default_layout"
CLUSTER = "tf_device.cluster"  # on a node: its cluster's name. The graph holds the mesh, under `cluster_key`.
LAYOUT_MODE = "mhlo.layout_mode"
SDY_SHARDING = "sdy.sharding"
HLO_SHARDING = "mhlo.sharding"

T = TypeVar("T")


def cluster_key(name: str) -> str:
    return f"{CLUSTER}/{name}"


def metadata(proto: Any, key: str) -> str | None:
    return next((entry.value for entry in proto.metadata_props if entry.key == key), None)


def set_metadata(proto: Any, key: str, value: str) -> None:
    found = next((entry for entry in proto.metadata_props if entry.key == key), None)
    (found or proto.metadata_props.add(key=key)).value = value


def label(node: onnx.NodeProto) -> str:
    return f"node {node.name!r}" if node.name else f"the {node.op_type} node that gives {', '.join(node.output)!r}"


@contextmanager
def located(where: str) -> Iterator[None]:
    try:
        yield
    except BadInputError as error:
        raise BadInputError(f"{where}: {error}") from error


def set_layouts(node: onnx.NodeProto, layouts: Sequence[DTensorLayout | None]) -> None:
    set_metadata(node, LAYOUT, json.dumps(["" if layout is None else str(layout) for layout in layouts]))


def set_single_layout(node: onnx.NodeProto, layout: DTensorLayout | None) -> None:
    set_layouts(node, [layout])


def write_layouts(graph: onnx.GraphProto, mesh: DTensorMesh, shardings: Mapping[str, Sharding]) -> None:
    """Annotates each node and argument. A sharding that DTensor has no word for is left out."""
    layouts = {}
    for name, sharding in shardings.items():
        with suppress(InexpressibleError):
            layouts[name] = DTensorLayout.of(sharding, mesh)
    for node in graph.node:
        set_metadata(node, MESH, str(mesh))
        set_layouts(node, list(map(layouts.get, node.output)))
    for name, argument in Annotations(graph).arguments.items():
        if name in layouts:
            set_metadata(argument, ARGUMENT_LAYOUT, str(layouts[name]))


def node_mesh(node: onnx.NodeProto | None) -> DTensorMesh | None:
    if node is None or (text := metadata(node, MESH)) is None:
        return None
    with located(f"{MESH} of {label(node)}"):
        return DTensorMesh.parse(text)


class Annotations:
    """Malformed text is always an error, never "none". Nodes are those of the graph or of any body within it."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph
        self.arguments: dict[str, Any] = {tensor.name: tensor for tensor in graph.initializer}
        self.arguments |= {value.name: value for value in graph.input}
        self._producers: dict[str, onnx.NodeProto] = {}
        self._users: dict[str, list[onnx.NodeProto | None]] = {}  # None: a graph returns it
        self._owners: dict[str, onnx.NodeProto] = {}  # the node whose body holds each result
        self._index(graph, None)

    def _index(self, graph: onnx.GraphProto, owner: onnx.NodeProto | None) -> None:
        for node in graph.node:
            for name in filter(None, node.input):
                self._users.setdefault(name, []).append(node)
            for name in filter(None, node.output):
                self._producers[name] = node
                if owner is not None:
                    self._owners[name] = owner
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    self._index(attribute.g, node)
        for output in graph.output:
            self._users.setdefault(output.name, []).append(None)

    def layouts(self, node: onnx.NodeProto, key: str = LAYOUT) -> list[DTensorLayout | None]:
        """One for each entry of the attribute, however many results there are. Wrappers override it."""
        if self._is_wrapped(node):
            return [wrapper_layout(self._users.get(name, [None])[0]) for name in node.output]
        with located(f"{key} of {label(node)}"):
            return [DTensorLayout.parse(text) if text else None for text in _strings(metadata(node, key))]

    def required_layouts(self, node: onnx.NodeProto) -> list[DTensorLayout]:
        layouts = enumerate(self.layouts(node))
        return [_required(layout, f"result {index} of {label(node)}") for index, layout in layouts]

    def single_layout(self, node: onnx.NodeProto, key: str = LAYOUT) -> DTensorLayout | None:
        layouts = self.layouts(node, key)
        if len(layouts) > 1 and not self._is_wrapped(node):
            raise BadInputError(f"{key} of {label(node)} has {len(layouts)} entries where one is expected; keep one")
        return next(filter(None, layouts), None)

    def required_single_layout(self, node: onnx.NodeProto) -> DTensorLayout:
        return _required(self.single_layout(node), label(node))

    def operand_layout(self, name: str) -> DTensorLayout | None:
        if name in self._producers:
            node = self._producers[name]
            if wrapped := wrapper_layout(node):
                return wrapped
            layouts, index = self.layouts(node), list(node.output).index(name)
            if layouts and index >= len(layouts):
                raise BadInputError(f'{LAYOUT} of {label(node)} has no entry for result {index}; add one, or ""')
            return layouts[index] if layouts else None
        if name not in self.arguments:
            raise BadInputError(f"{name!r} is neither a result nor an input of the graph, so it can have no layout")
        return _own_layout(self.arguments[name], ARGUMENT_LAYOUT)

    def required_operand_layout(self, name: str) -> DTensorLayout:
        return _required(self.operand_layout(name), f"tensor {name!r}")

    def required_operand_layouts(self, node: onnx.NodeProto) -> list[DTensorLayout]:
        return [self.required_operand_layout(name) for name in node.input if name]

    def enclosing_mesh(self, node: onnx.NodeProto) -> DTensorMesh:
        """That of the nearest cluster. A node in a body is within its owner's cluster."""
        within: onnx.NodeProto | None = node
        while within is not None and metadata(within, CLUSTER) is None:
            within = self._owners.get(next(filter(None, within.output), ""))
        if within is None:
            raise BadInputError(f"{label(node)} is in no cluster; set its {CLUSTER}")
        key = cluster_key(metadata(within, CLUSTER) or "")
        if (text := metadata(self._graph, key)) is None:
            raise BadInputError(f"the cluster of {label(node)} has no mesh; give the graph one under {key!r}")
        with located(key):
            return DTensorMesh.parse(text)

    def default_layout(self, result: int) -> DTensorLayout | None:
        """The hint on an output of the graph."""
        return _own_layout(self._graph.output[result], DEFAULT_LAYOUT)

    def _is_wrapped(self, node: onnx.NodeProto) -> bool:
        users = [user for name in node.output for user in self._users.get(name, ())]
        return bool(users) and all(map(_is_wrapper, users))


def _is_wrapper(node: onnx.NodeProto | None) -> bool:
    return node is not None and node.op_type == "Identity" and metadata(node, WRAPPER) is not None


def wrapper_layout(node: onnx.NodeProto | None) -> DTensorLayout | None:
    return _own_layout(node, WRAPPER) if _is_wrapper(node) else None


def _own_layout(proto: Any, key: str) -> DTensorLayout | None:
    if (text := metadata(proto, key)) is None:
        return None
    with located(f"{key} of {proto.name!r}"):
        return DTensorLayout.parse(text)


def _strings(text: str | None) -> list[str]:
    try:
        entries = [] if text is None else json.loads(text)
    except (ValueError, RecursionError):
        entries = None
    if not isinstance(entries, list) or not all(isinstance(entry, str) for entry in entries):
        raise BadInputError('it is not a JSON array of strings; write one layout, or "", for each result')
    return entries


def _required(value: T | None, owner: str) -> T:
    if value is None:
        raise BadInputError(f"{owner} has no layout, and one is required; annotate it")
    return value
