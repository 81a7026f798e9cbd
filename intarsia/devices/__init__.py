"""Devices, and the engines that hold memory and run kernels on them."""
