"""Writes a plan's decisions back onto its model, or the plan itself as C."""
