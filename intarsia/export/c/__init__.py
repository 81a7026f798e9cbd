"""Exports a plan as a folder of C that builds with `make` alone."""
