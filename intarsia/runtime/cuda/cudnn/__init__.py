"""Loads and runs convolutions and attention in cuDNN."""
