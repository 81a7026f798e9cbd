"""Generated kernels: one loop description, and an emitter each for C and CUDA."""
