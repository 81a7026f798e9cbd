"""Small annotated ONNX models."""

import onnx.parser

from intarsia.layout.annotations import set_metadata

MESH = "|x=2,y=4|*CPU"


def layout(specs, mesh=MESH):
    return f"sharding_specs:{specs} mesh:{mesh}"


def model_of(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> model {graph}')


def annotate(proto, **entries):
    for key, value in entries.items():
        set_metadata(proto, key, value)
    return proto
