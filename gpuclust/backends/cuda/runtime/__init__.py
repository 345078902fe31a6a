"""Finding the GPU, moving arrays to it, and compiling, checking and launching kernels.

A kernel's author needs three files: `launch` has `Kernel`, `Device` and `Probe`, `arguments` has the structs that
kernels take, and `probes` has the inputs and checks for the self-test that each kernel passes before its first use.
"""
