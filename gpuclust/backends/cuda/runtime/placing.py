"""Bringing an array to the GPU, in C order and a given dtype, and bringing one back."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpuclust.backends.blocks import blocks
from gpuclust.backends.cuda.runtime import staging
from gpuclust.backends.cuda.runtime.launch import Device, Kernel
from gpuclust.backends.protocol import Array

WIDEN = Kernel("linalg/columns.cu", "widen")

# CuPy uploads through a pinned copy of the whole array, rounded up to a power of two, which its pool then keeps.
# Pinning is slower than the bus, and takes that memory from the host for good. So larger arrays go in pieces.
MOST_BYTES_AT_ONCE = 2**25
MOST_BYTES_UNPINNED = 2**20  # The driver stages so small a download as quickly as we can.
_THREADS = 256


def from_host(device: Device, array: NDArray[Any], dtype: np.dtype[Any]) -> Array:
    xp, n_bytes = device.xp, array.size * dtype.itemsize
    if n_bytes <= MOST_BYTES_AT_ONCE:
        return xp.asarray(np.asarray(array, dtype, order="C"))
    out, height = xp.empty(array.shape, dtype), max(1, MOST_BYTES_AT_ONCE * len(array) // n_bytes)
    parts = blocks(len(array), height)
    for part, piece in zip(parts, staging.pieces(xp, [array[part] for part in parts], dtype), strict=True):
        out[part] = piece
    return out


def from_device(device: Device, array: Array, dtype: DTypeLike | None) -> Array:
    """An array on another GPU is copied to this one."""
    xp = device.xp
    if dtype is None or (array.dtype, np.dtype(dtype)) != (np.float32, np.float64):
        return xp.asarray(array, dtype, order="C")
    out, grid = xp.empty(array.shape, np.float64), device.blocks(array.size, 4 * _THREADS)
    device.launch(WIDEN, grid, _THREADS, xp.asarray(array, order="C"), np.int64(array.size), out)
    return out


def to_host(device: Device, array: Array, out: NDArray[Any] | None) -> NDArray[Any]:
    xp = device.xp
    if not isinstance(array, xp.ndarray) or array.nbytes <= MOST_BYTES_UNPINNED:
        if out is None:
            return xp.asnumpy(array)
        out[...] = xp.asnumpy(array)
        return out
    out = np.empty(array.shape, array.dtype) if out is None else out
    flat = xp.asarray(array, order="C").reshape(-1)
    staging.download(xp, flat, out.reshape(-1), MOST_BYTES_AT_ONCE // array.itemsize)
    return out
