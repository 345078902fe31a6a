"""A k-d tree with no pointers: an order of the rows, and tables with a line for each node.

Leaves are runs of equally many positions. Node 1 is the root, the children of node v are 2v and 2v + 1, and the
second half of the nodes are the leaves, of which the last ones may be empty.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backends.blocks import blocks
from gpuclust.backends.numpy.pairwise.direct import frozen
from gpuclust.backends.numpy.runtime.jit import inline, kernel, routine
from gpuclust.backends.numpy.runtime.parallel import (
    Range,
    parallel_for,
    parallel_kernel,
    parallel_map,
)
from gpuclust.backends.numpy.simd.vector import VECTOR_BYTES, item, put
from gpuclust.backends.protocol import Array

_SUBTREE_VALUES = 2**17  # One task finishes a node of this many values, on a copy that stays in cache.
_LEAST_SHARED = 2**12  # Rows. No count here depends on the threads, since ties may go by the order.
_ROW_BITS = 2**31 - 1


def arrange(x: Array) -> Array:
    """Return an order in which each aligned run of 2**h tiles is split in half along its widest feature."""
    (n, d), tile = x.shape, VECTOR_BYTES // x.itemsize
    keys, size, x = np.arange(n), tile * _power_of_two(-(-n // tile)), frozen(x)
    order = np.empty(n, np.int32)

    def halve(part: slice) -> None:
        _split(x, keys[part], size, size // 2)

    def finish(part: slice) -> None:
        rows, local = keys[part] & _ROW_BITS, np.arange(part.stop - part.start)
        _split(frozen(x.take(rows, axis=0)), local, size, tile)
        order[part] = rows.take(local & _ROW_BITS)

    while size > tile and (size * d > _SUBTREE_VALUES or size > max(n // 8, _LEAST_SHARED)):
        parallel_map(halve, blocks(n, size))
        size //= 2
    parallel_map(finish, blocks(n, size))
    return order


@kernel
def _split(x: Array, keys: Array, size: int, last: int) -> None:
    """Halve nodes from `size` rows down to `last`. A key holds a row in its low bits, and a coordinate above them."""
    while size > last:
        for start in range(0, len(keys) - size // 2, size):
            node = keys[start : start + size]
            axis = _widest(x, node)
            # Only speed depends on the keys. As floats about a middling value, they are finest where the cut falls.
            a, b = _value(x, node, 0, axis), _value(x, node, len(node) - 1, axis)
            origin = max(min(a, b), min(max(a, b), _value(x, node, len(node) // 2, axis)))
            for i in range(len(node)):
                bits = np.float64(_value(x, node, i, axis) - origin).view(np.int64)
                put(node, i, (bits >> 32 ^ bits >> 63 & _ROW_BITS) << 32 | item(node, i) & _ROW_BITS)
            _select(node, size // 2)
        size //= 2


@inline
def _value(x: Array, keys: Array, i: int, feature: int) -> float:
    return item(x, (item(keys, i) & _ROW_BITS) * x.shape[1] + feature)


@inline
def _widest(x: Array, node: Array) -> int:
    """Return the feature with the widest range in a sample."""
    d, step = x.shape[1], max(1, len(node) // (32 if len(node) > 256 else 8))
    best, widest = 0, -1.0
    for f in range(d):
        low, high = math.inf, -math.inf
        for i in range(step // 2, len(node), step):
            value = _value(x, node, i, f)
            low, high = min(low, value), max(high, value)
        best, widest = f if high - low > widest else best, max(high - low, widest)
    return best


@routine
def _select(keys: Array, count: int) -> None:
    """Move the `count` least of some distinct keys to the front: quickselect, with no branch in its inner loop."""
    start, stop, draw = 0, len(keys), 12345
    while start < count < stop:
        size, last = stop - start, stop - 1
        if size > 128:  # The pivot is the wanted quantile of 15 random keys, sorted where they are gathered.
            for i in range(15):
                draw = (draw * 48271) % _ROW_BITS
                _swap(keys, start + i, start + i + (draw * (size - i) >> 31))
                for j in range(start + i, start, -1):
                    a, b = item(keys, j - 1), item(keys, j)
                    put(keys, j - 1, min(a, b))
                    put(keys, j, max(a, b))
            _swap(keys, last, start + 15 * (count - start) // size)
        elif size > 2:
            a, b, c = item(keys, start), item(keys, start + size // 2), item(keys, last)
            put(keys, start, min(a, b, c))
            put(keys, start + size // 2, max(a, b, c))
            put(keys, last, max(min(a, b), min(max(a, b), c)))
        pivot, cut = item(keys, last), start
        for i in range(start, last):
            key = item(keys, i)
            put(keys, i, item(keys, cut))
            put(keys, cut, key)
            cut += key < pivot
        _swap(keys, cut, last)
        start, stop = (cut + 1, stop) if cut < count else (start, cut)


@inline
def _swap(keys: Array, i: int, j: int) -> None:
    a, b = item(keys, i), item(keys, j)
    put(keys, i, b)
    put(keys, j, a)


class Tree(NamedTuple):
    """The nodes over some of an index's rows."""

    members: Array  # Their positions, rising.
    spans: Array  # For each node, where its members begin and end in `members`.
    boxes: Array  # For each node, the least and the greatest value of each feature. With no features, none prunes.
    leaf: int  # Positions to a leaf.

    @classmethod
    def over(cls, x: Array, leaf: int, boxed: bool) -> Tree:
        n_nodes, members = 2 * _power_of_two(-(-len(x) // leaf)), np.arange(len(x), dtype=np.int32)
        tree = cls(members, np.empty((n_nodes, 2), np.int32), np.empty((n_nodes, 2, 0), x.dtype), leaf)
        _find_spans(members, leaf, tree.spans)
        return cls(members, tree.spans, tree.ranges(x), leaf) if boxed else tree

    def among(self, members: Array) -> Tree:
        """Return the tree over some of the members. Leaving rows out only shrinks the boxes, so the old ones serve."""
        spans = np.empty_like(self.spans)
        _find_spans(members, self.leaf, spans)
        return Tree(members, spans, self.boxes, self.leaf)

    def ranges(self, values: Array) -> Array:
        """Return the (nodes, 2, columns) least and greatest of the members' values. No values give no nodes."""
        if not len(values):
            return np.empty((0, 2, 1), values.dtype)
        values = frozen(values.reshape(len(values), -1))
        n_leaves, out = len(self.spans) // 2, np.zeros((len(self.spans), 2, values.shape[1]), values.dtype)
        parallel_for(_fold_leaves, n_leaves, 30 * self.leaf * values.shape[1], values, self.members, self.spans, out)
        _fold(values, self.members, self.spans, out, 1 - n_leaves, 0)
        return out


@kernel
def _find_spans(members: Array, leaf: int, spans: Array) -> None:
    n_leaves, end = len(spans) // 2, 0
    for node in range(n_leaves, len(spans)):
        spans[node, 0], limit = end, (node - n_leaves + 1) * leaf
        for i in range(end, min(end + leaf, len(members))):
            end += item(members, i) < limit
        spans[node, 1] = end
    for node in range(n_leaves - 1, 0, -1):
        spans[node, 0], spans[node, 1] = spans[2 * node, 0], spans[2 * node + 1, 1]


@parallel_kernel
def _fold_leaves(span: Range, values: Array, members: Array, spans: Array, out: Array) -> None:
    _fold(values, members, spans, out, span.start, span.stop)


@kernel
def _fold(values: Array, members: Array, spans: Array, out: Array, start: int, stop: int) -> None:
    """Fill the nodes from `stop` down to `start`, counted from the first leaf."""
    n_leaves, d = len(spans) // 2, values.shape[1]
    for node in range(n_leaves + stop - 1, n_leaves + start - 1, -1):
        begin, end = spans[node, 0], spans[node, 1]
        for f in range(d if begin < end else 0):
            low = high = item(values, item(members, begin) * d + f)
            if node >= n_leaves:
                for i in range(begin + 1, end):
                    value = item(values, item(members, i) * d + f)
                    low, high = min(low, value), max(high, value)
            else:
                for child in range(2 * node, 2 * node + 2):
                    if spans[child, 0] < spans[child, 1]:
                        low, high = min(low, out[child, 0, f]), max(high, out[child, 1, f])
            out[node, 0, f], out[node, 1, f] = low, high


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
