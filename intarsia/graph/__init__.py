"""Tensor graphs: the value types, their structural digest, and their form for ONNX Runtime."""
