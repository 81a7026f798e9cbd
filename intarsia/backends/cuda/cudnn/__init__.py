"""Convolutions with fused epilogues, and fused attention, through cuDNN's graph API."""

from intarsia.backends.cuda.cudnn.backend import CudnnBackend

__all__ = ["CudnnBackend"]
