"""Finding the GPU, moving arrays to it, and compiling, checking and launching kernels."""
