"""The CPU backend: NumPy arrays, with the loops compiled by Numba.

`pairwise.tiles.sweep` is the one loop over pairs of rows. It takes a *loop* (`pairwise.direct` or
`pairwise.dot_filter`), which says how a pair's distance is estimated and how far off that can be, and a *reduction*,
which says what to keep. Both are written in `simd` vectors, one row to a lane. Compiled code holds no lock and
allocates nothing, and `runtime.parallel` spreads it over the cores.
"""
