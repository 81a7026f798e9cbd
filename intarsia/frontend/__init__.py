"""Reads ONNX and StableHLO models, and specialises them to their sizes and precision."""
