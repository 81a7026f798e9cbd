"""The plan file and its runtime."""
