"""Chooses each tensor's placement on a device mesh, and runs the plans that result."""
