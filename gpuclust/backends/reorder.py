"""Putting rows in a new order without a second copy of them, for NumPy and CuPy alike."""

from __future__ import annotations

from gpuclust.backends.blocks import blocks
from gpuclust.backends.protocol import Array

_N_BLOCKS = 16  # So the scratch space is about a sixteenth of the rows.
_LEAST_COLUMNS = 8


def reorder_in_place(x: Array, order: Array) -> Array:
    """Make `x` hold `x[order]`, a block of columns at a time, and return it."""
    d = x.shape[1]
    for columns in blocks(d, max(_LEAST_COLUMNS, d // _N_BLOCKS)):
        block = x[:, columns]
        block[...] = block[order]
    return x
