"""The k-d tree of `kernels/neighbors/traversal.cuh`: an order of the rows, and tables with an entry for each node."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backends.cuda.runtime.arguments import Int32, RowsView
from gpuclust.backends.cuda.runtime.launch import Device, Kernel
from gpuclust.backends.protocol import Array

_TYPES = {"int32": "int", "float32": "float", "float64": "double"}
SPLIT_KEYS = Kernel("neighbors/kdtree.cu", "split_keys")
NODE_RANGES = Kernel("neighbors/kdtree.cu", "node_ranges", tuple(_TYPES.values()))

LEAF_SIZE = 32  # As in kdtree.cuh.
_THREADS = 256
_LEVELS_PER_LAUNCH = 5  # A thread then reads 32 nodes, as for a leaf it reads 32 rows.


class KDTree(NamedTuple):
    boxes: RowsView = RowsView(None, 0, 0, 0, 0)
    depth: Int32 = 0


def depth_for(n: int) -> int:
    return ((n - 1) // LEAF_SIZE).bit_length()


def arrange(device: Device, x: Array) -> Array:
    """Return the rows' order. One sort splits several levels along one feature, while enough remain for the others."""
    xp = device.xp
    n, d = x.shape
    order = xp.arange(n, dtype=np.int32)
    keys = xp.empty(n, np.uint64)
    levels_left = depth_for(n)
    while levels_left:
        node_size = np.uint32(LEAF_SIZE << levels_left)
        device.launch(SPLIT_KEYS, math.ceil(n / _THREADS), _THREADS, RowsView.of(x), order, node_size, keys)
        order = order.take(xp.argsort(keys))
        levels_left = levels_left * d // (d + 1)
    return order


def ranges(device: Device, values: Array) -> Array:
    """Return the least and the greatest of each column under each node: two rows a node.

    Negative integers are left out. A node with nothing in it has its least above its greatest.
    """
    n = len(values)
    width = values.size // n
    dtype = values.dtype
    n_leaves = 1 << depth_for(n)
    out = device.xp.empty((4 * n_leaves, width), dtype)
    largest = dtype.type(2**31 - 1 if dtype == np.int32 else np.inf)

    def fill(source: Array | None, first: int, end: int) -> None:
        grid = math.ceil((end - first) * width / _THREADS)
        arguments = source, np.int32(n), np.int32(width), largest, np.int32(first), np.int32(end), out
        device.launch(NODE_RANGES, grid, _THREADS, *arguments, variant=_TYPES[dtype.name])

    fill(values, n_leaves, 2 * n_leaves)
    end = n_leaves
    while end > 1:
        first = max(1, end >> _LEVELS_PER_LAUNCH)
        fill(None, first, end)
        end = first
    return out
