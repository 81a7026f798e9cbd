"""Writes loop nests as CUDA C, and compiles them. None of this needs a device."""
