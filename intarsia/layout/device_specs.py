"""ONNX's own multi-device annotations: a model's configurations, and each node's sharding specs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import onnx

from intarsia.errors import BadInputError
from intarsia.layout.annotations import label, located
from intarsia.layout.mesh import Mesh
from intarsia.layout.notations.onnx_spec import OnnxSpec
from intarsia.layout.placement import PARTIAL, Placement, Split
from intarsia.layout.sharding import Sharding
from intarsia.layout.tiling import TileAssignment

_FIRST_IR_VERSION = 11
_CONFIGURATION = "intarsia"


def read_specs(model: onnx.ModelProto, mesh: Mesh | None) -> Iterator[tuple[str, OnnxSpec]]:
    """Each spec of the configuration that suits the mesh, with where it stands."""
    sizes = {each.name: each.num_devices for each in model.configuration}
    for declared in model.configuration:
        if declared.num_devices < 1 or len(declared.device) not in (0, declared.num_devices):
            raise BadInputError(f"the configuration {declared.name!r} needs a positive num_devices, and as many names")
    listed = [(node, each) for node in model.graph.node for each in node.device_configurations]
    for node, each in listed:
        if each.configuration_id not in sizes:
            raise BadInputError(f"{label(node)} uses the unknown configuration {each.configuration_id!r}; declare it")
    used = {each.configuration_id for _, each in listed}
    suited = {name for name in used if mesh is None or sizes[name] == mesh.size}
    if used and len(suited) != 1:
        known = ", ".join(f"{name!r} of {sizes[name]} devices" for name in sorted(used))
        raise BadInputError(f"the model has the configurations {known}; pass a --mesh whose size picks one")
    chosen = [(node, each) for node, each in listed if each.configuration_id in suited]
    if len({each.pipeline_stage for _, each in chosen if each.HasField("pipeline_stage")}) > 1:
        raise BadInputError("the model has several pipeline stages, which a plan cannot have; remove pipeline_stage")
    for node, each in chosen:
        for proto in each.sharding_spec:
            where = f"the sharding spec of {proto.tensor_name!r} on {label(node)}"
            with located(where):
                spec = OnnxSpec.from_proto(proto)
                if not spec.tensor or spec.tensor not in (*node.input, *node.output):
                    raise BadInputError("the node neither reads nor gives that tensor; correct tensor_name")
                if any(device >= sizes[each.configuration_id] for group in spec.groups for device in group):
                    raise BadInputError("it names a device that its configuration lacks; count devices from 0")
            yield where, spec


def write_specs(model: onnx.ModelProto, mesh: Mesh, placements: Mapping[str, Placement]) -> None:
    """Gives each tensor a spec on the node that makes it, or else on its first reader.

    A partial sum gets none, since ONNX has no word for one.
    """
    del model.configuration[:]
    model.configuration.add(name=_CONFIGURATION, num_devices=max(mesh.device_ids) + 1)
    model.ir_version = max(model.ir_version, _FIRST_IR_VERSION)
    pending = {name: placement for name, placement in placements.items() if PARTIAL not in placement}
    for node in model.graph.node:
        del node.device_configurations[:]
        specs = [_spec(name, pending.pop(name), mesh) for name in (*node.input, *node.output) if name in pending]
        if specs:
            node.device_configurations.add(configuration_id=_CONFIGURATION, sharding_spec=specs)


def _spec(tensor: str, placement: Placement, mesh: Mesh) -> onnx.ShardingSpecProto:
    rank = 1 + max((entry.axis for entry in placement if isinstance(entry, Split)), default=0)
    return OnnxSpec.of_tiling(TileAssignment.of(Sharding.of(placement, mesh, rank)), tensor).to_proto()
