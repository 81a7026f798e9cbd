"""Simulations of the few calls that need a card, so that the engine and the backends run without one."""
