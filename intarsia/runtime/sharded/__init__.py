"""Runs a sharded plan on the devices of a mesh."""
