"""Tensor graphs: the value types, import from ONNX and export to it."""
