"""The CPU backend: NumPy arrays, with the loops compiled by Numba.

Each group of primitives has a folder, whose `primitives.py` lists them. Start with `pairwise`, which has the loop over
pairs of rows that the others use. Kernels are written in `simd` vectors, hold no lock and allocate nothing; `runtime`
compiles them and runs them on all the cores. `tuning` has the speed thresholds.
"""
