"""Putting rows in a new order without a second copy of them, for NumPy and CuPy alike."""

from __future__ import annotations

from gpuclust.backends.blocks import blocks
from gpuclust.backends.protocol import Array

_MOST_BLOCKS = 16  # So the scratch space is about a sixteenth of the rows,
_LEAST_BLOCK_VALUES = 2**17  # unless that is too little to matter,
_LEAST_COLUMNS = 8  # or less than a cache line of each.


def reorder_in_place(x: Array, order: Array) -> Array:
    """Return `x[order]`, written over the start of `x` a block of columns at a time. `order` may leave rows out."""
    n, d = x.shape
    for columns in blocks(d, max(_LEAST_COLUMNS, _LEAST_BLOCK_VALUES // max(1, n), d // _MOST_BLOCKS)):
        block = x[:, columns]
        # `take` is the quicker, but it would first copy a block that is not contiguous.
        block[: len(order)] = block.take(order, axis=0) if block.flags.c_contiguous else block[order]
    return x[: len(order)]
