"""Intarsia finds the fastest way to run a tensor graph by measuring."""

from intarsia.telemetry import disable_telemetry

disable_telemetry()
