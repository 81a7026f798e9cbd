"""Matrix products with fused epilogues, through cuBLASLt."""

from intarsia.backends.cuda.cublas.backend import CublasBackend

__all__ = ["CublasBackend"]
