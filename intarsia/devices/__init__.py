"""Describes the devices of this machine."""
