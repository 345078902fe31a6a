"""Unfolding given distances, the entries `values[starts[i] + j]` for i < j, into a square matrix."""

from __future__ import annotations

import math

import numpy as np

from gpuclust.backends.cuda.runtime.arguments import REALS, real
from gpuclust.backends.cuda.runtime.launch import Device, Kernel
from gpuclust.backends.protocol import Array

UNFOLD = Kernel("linkage/condensed.cu", "unfold", REALS)

# As in condensed.cu.
_THREADS = 256
_TILE_SIDE = 32


def unfold(device: Device, values: Array, starts: Array, squared: bool) -> Array:
    n = len(starts)
    matrix = device.xp.empty((n, n))
    n_tiles = math.ceil(n / _TILE_SIDE)
    arguments = values, starts, np.int32(n), np.bool_(squared), matrix
    device.launch(UNFOLD, (n_tiles, n_tiles), _THREADS, *arguments, variant=real(values))
    return matrix
