"""The k-d tree of `kernels/neighbors/traversal.cuh`: an order of the rows, and tables with a line for each node."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuclust.backends.cuda.runtime.arguments import Int32, Rows
from gpuclust.backends.cuda.runtime.launch import Device, Kernel
from gpuclust.backends.protocol import Array

_TYPES = {"int32": "int", "float32": "float", "float64": "double"}
SPLIT_KEYS = Kernel("neighbors/kdtree.cu", "split_keys")
FOLD = Kernel("neighbors/kdtree.cu", "fold", tuple(_TYPES.values()))

LEAF = 32
THREADS = 256


class Tree(NamedTuple):
    boxes: Rows = Rows(None, 0, 0, 0, 0)
    depth: Int32 = 0


def depth_for(n: int) -> int:
    return ((n - 1) // LEAF).bit_length()


def arrange(device: Device, x: Array) -> Array:
    """Return the rows' order. One sort splits several levels along one feature, while enough remain for the others."""
    (n, d), xp = x.shape, device.xp
    order, keys, levels = xp.arange(n, dtype=np.int32), xp.empty(n, np.uint64), depth_for(n)
    while levels:
        device.launch(SPLIT_KEYS, -(-n // THREADS), THREADS, Rows.of(x), order, np.uint32(LEAF << levels), keys)
        order = order.take(xp.argsort(keys))
        levels = levels * d // (d + 1)
    return order


def ranges(device: Device, values: Array) -> Array:
    """Return the least and the greatest of each column under each node: two rows a node. See `fold` for empty ones."""
    n, dtype = len(values), values.dtype
    width, n_leaves = values.size // n, 1 << depth_for(n)
    out, most = device.xp.empty((4 * n_leaves, width), dtype), dtype.type(2**31 - 1 if dtype == np.int32 else np.inf)
    first, last = n_leaves, 2 * n_leaves
    while last > 1:
        arguments = values, np.int32(n), np.int32(width), most, np.int32(first), np.int32(last), out
        device.launch(FOLD, -(-(last - first) * width // THREADS), THREADS, *arguments, variant=_TYPES[dtype.name])
        values, first, last = None, max(1, first // 32), first
    return out
