"""Loads and runs products in cuBLASLt."""
