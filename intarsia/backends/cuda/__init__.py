"""The backends that run on an NVIDIA GPU, and what they share."""
