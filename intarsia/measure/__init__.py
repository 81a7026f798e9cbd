"""Reference values, checks and timers."""
