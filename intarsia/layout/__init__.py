"""Where a tensor lives: its memory order, its sharding over a device mesh, and the notations for both."""
