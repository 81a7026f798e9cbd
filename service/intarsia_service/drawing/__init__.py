"""Draws a plan: `levels` chooses the boxes and arrows, and `dot` places them."""
