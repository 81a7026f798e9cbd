"""Finds the fastest plan for a graph on one device. `tuner.py` has the algorithm."""
