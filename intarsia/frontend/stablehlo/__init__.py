"""StableHLO in and out. A module is lowered to an ONNX model, so every later stage sees one kind of graph."""
