"""Runs unmodified CUDA kernels, and the host code that launches them, on a CPU.

`emulator` compiles and launches kernels, over `runtime.cpp` and `include/`. `strict_cupy` and `arrays` stand in for
CuPy, and `gpu` holds the pretended device's state. `nvrtc` compiles the same kernels for real GPUs.
"""
