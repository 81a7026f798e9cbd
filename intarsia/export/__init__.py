"""Writes a plan's decisions back onto its model."""
