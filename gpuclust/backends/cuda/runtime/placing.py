"""Bringing an array to the GPU, in C order and a given dtype, and bringing one back."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpuclust.backends.blocks import blocks
from gpuclust.backends.cuda import tuning
from gpuclust.backends.cuda.runtime import staging
from gpuclust.backends.cuda.runtime.launch import Device, Kernel
from gpuclust.backends.protocol import Array

WIDEN = Kernel("linalg/columns.cu", "widen")

_THREADS = 256


def from_host(device: Device, array: NDArray[Any], dtype: np.dtype[Any]) -> Array:
    xp = device.xp
    n_bytes = array.size * dtype.itemsize
    if n_bytes <= tuning.COPY_CHUNK_BYTES:
        return xp.asarray(np.asarray(array, dtype, order="C"))
    out = xp.empty(array.shape, dtype)
    ranges = blocks(len(array), tuning.COPY_CHUNK_BYTES * len(array) // n_bytes)
    for rows, chunk in zip(ranges, staging.upload(xp, [array[rows] for rows in ranges], dtype), strict=True):
        out[rows] = chunk
    return out


def from_device(device: Device, array: Array, dtype: DTypeLike | None) -> Array:
    """An array on another GPU is copied to this one."""
    xp = device.xp
    if dtype is None or (array.dtype, np.dtype(dtype)) != (np.float32, np.float64):
        return xp.asarray(array, dtype, order="C")
    # CuPy's own conversion would flush denormals to zero.
    out = xp.empty(array.shape, np.float64)
    grid = device.blocks(array.size, 4 * _THREADS)
    device.launch(WIDEN, grid, _THREADS, xp.asarray(array, order="C"), np.int64(array.size), out)
    return out


def to_host(device: Device, array: Array, out: NDArray[Any] | None) -> NDArray[Any]:
    xp = device.xp
    if not isinstance(array, xp.ndarray) or array.nbytes <= tuning.COPY_MOST_UNPINNED_BYTES:
        if out is None:
            return xp.asnumpy(array)
        out[...] = xp.asnumpy(array)
        return out
    out = np.empty(array.shape, array.dtype) if out is None else out
    flat = xp.asarray(array, order="C").reshape(-1)
    staging.download(xp, flat, out.reshape(-1), tuning.COPY_CHUNK_BYTES // array.itemsize)
    return out
