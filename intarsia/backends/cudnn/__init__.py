"""Convolutions with fused epilogues, through cuDNN's graph API."""

from intarsia.backends.cudnn.backend import CudnnBackend

__all__ = ["CudnnBackend"]
