"""Putting rows in a new order without a second copy of them, for NumPy and CuPy alike."""

from __future__ import annotations

from gpuclust.backends.protocol import Array

_STRIPS, _NARROWEST_STRIP = 16, 8


def reorder_in_place(x: Array, order: Array) -> Array:
    """Make `x` hold `x[order]`, a strip of columns at a time, and return it."""
    width = max(_NARROWEST_STRIP, x.shape[1] // _STRIPS)
    for start in range(0, x.shape[1], width):
        strip = x[:, start : start + width]
        strip[...] = strip[order]
    return x
