"""A k-d tree with no pointers: an order of the rows, and tables with an entry for each node.

Leaves are runs of equally many positions. Node 1 is the root, the children of node v are 2v and 2v + 1, and the
second half of the nodes are the leaves, of which the last ones may be empty.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backends.blocks import blocks
from gpuclust.backends.numpy.runtime.jit import as_index, inline, kernel, read_only, routine
from gpuclust.backends.numpy.runtime.parallel import Range, parallel_for, parallel_kernel, parallel_map
from gpuclust.backends.numpy.simd.vector import VECTOR_BYTES, item, lowest_bit, put
from gpuclust.backends.protocol import Array

MOST_LEVELS = 34

# These shape the order, by which ties may go. So they are fixed, and none depends on the number of threads.
_SUBTREE_VALUES = 2**17  # One task finishes a node of this many values, on a copy that stays in cache.
_SUBTREE_ROWS = 2**12  # A node with more rows, and over an eighth of them all, is split so that threads can share it.
_PIVOT_SAMPLE = 15
_FEWEST_FOR_PIVOT_SAMPLE = 129

_ROW_MASK = 2**31 - 1


class KDTree(NamedTuple):
    """The nodes over some of an index's rows."""

    members: Array  # Their positions, rising.
    spans: Array  # For each node, where its members begin and end in `members`.
    boxes: Array  # For each node, the least and the greatest value of each feature. With no features, none prunes.
    leaf_size: int

    @classmethod
    def over(cls, x: Array, leaf_size: int, boxed: bool) -> KDTree:
        """Return the tree over all the rows, in the order that they have."""
        n_nodes = 2 * _power_of_two(math.ceil(len(x) / leaf_size))
        members = np.arange(len(x), dtype=np.int32)
        spans = np.empty((n_nodes, 2), np.int32)
        _find_spans(members, leaf_size, spans)
        tree = cls(members, spans, np.empty((n_nodes, 2, 0), x.dtype), leaf_size)
        return tree._replace(boxes=tree.ranges(x)) if boxed else tree

    def among(self, members: Array) -> KDTree:
        """Return the tree over some of the members. Leaving rows out only shrinks the boxes, so the old ones serve."""
        spans = np.empty_like(self.spans)
        _find_spans(members, self.leaf_size, spans)
        return self._replace(members=members, spans=spans)

    def ranges(self, values: Array) -> Array:
        """Return the (nodes, 2, columns) least and greatest of the members' values. No values give no nodes."""
        if not len(values):
            return np.empty((0, 2, 1), values.dtype)
        values = read_only(values.reshape(len(values), -1))
        n_nodes = len(self.spans)
        n_columns = values.shape[1]
        ranges = np.zeros((n_nodes, 2, n_columns), values.dtype)
        parallel_for(
            _leaf_ranges, n_nodes // 2, 30 * self.leaf_size * n_columns, values, self.members, self.spans, ranges
        )
        _inner_ranges(self.spans, ranges)
        return ranges


@inline
def span_of(tree: KDTree, node: int) -> tuple[int, int]:
    return as_index(item(tree.spans, 2 * node)), as_index(item(tree.spans, 2 * node + 1))


@inline
def is_leaf(tree: KDTree, node: int) -> bool:
    return node >= len(tree.spans) // 2


class Cursor(NamedTuple):
    """A place in a depth-first search. Each node that is still to come lies under a sibling of its path to the root."""

    node: int  # 0 once the search is over.
    pending: int  # Bit h is set if the sibling of the ancestor h levels up is still to be visited.


@inline
def start_at_root() -> Cursor:
    return Cursor(1, 0)


@inline
def start_at_leaf(tree: KDTree, position: int) -> Cursor:
    """Search outwards from the leaf that holds a position: all the siblings on its path are pending."""
    n_leaves = len(tree.spans) // 2
    return Cursor(n_leaves + position // tree.leaf_size, n_leaves - 1)


@inline
def descend(cursor: Cursor, right_first: int) -> Cursor:
    """Go to the left child or, if `right_first` is 1, to the right one. The other becomes pending."""
    return Cursor(2 * cursor.node + right_first, 2 * cursor.pending + 1)


@inline
def backtrack(cursor: Cursor) -> Cursor:
    """Leave a node and all under it, for the deepest pending sibling."""
    if not cursor.pending:
        return Cursor(0, 0)
    levels = lowest_bit(cursor.pending)
    ancestor = cursor.node >> levels
    pending = cursor.pending >> levels
    return Cursor(ancestor ^ 1, pending - 1)


@kernel
def _find_spans(members: Array, leaf_size: int, spans: Array) -> None:
    n_leaves = len(spans) // 2
    end = 0
    for node in range(n_leaves, len(spans)):
        spans[node, 0] = end
        next_leaf_start = (node - n_leaves + 1) * leaf_size
        for i in range(end, min(end + leaf_size, len(members))):
            end += item(members, i) < next_leaf_start
        spans[node, 1] = end
    for node in range(n_leaves - 1, 0, -1):
        spans[node, 0] = spans[2 * node, 0]
        spans[node, 1] = spans[2 * node + 1, 1]


@parallel_kernel
def _leaf_ranges(part: Range, values: Array, members: Array, spans: Array, ranges: Array) -> None:
    n_leaves = len(spans) // 2
    d = values.shape[1]
    for node in range(n_leaves + part.start, n_leaves + part.stop):
        begin, end = spans[node, 0], spans[node, 1]
        if begin == end:
            continue
        for f in range(d):
            low = high = item(values, item(members, begin) * d + f)
            for i in range(begin + 1, end):
                value = item(values, item(members, i) * d + f)
                low = min(low, value)
                high = max(high, value)
            ranges[node, 0, f] = low
            ranges[node, 1, f] = high


@kernel
def _inner_ranges(spans: Array, ranges: Array) -> None:
    for node in range(len(spans) // 2 - 1, 0, -1):
        left = 2 * node
        right = 2 * node + 1
        if spans[left, 0] == spans[left, 1]:  # An empty child has no range, so its sibling stands in.
            left = right
        elif spans[right, 0] == spans[right, 1]:
            right = left
        for f in range(ranges.shape[2]):
            ranges[node, 0, f] = min(ranges[left, 0, f], ranges[right, 0, f])
            ranges[node, 1, f] = max(ranges[left, 1, f], ranges[right, 1, f])


def arrange(x: Array) -> Array:
    """Return an order in which each aligned run of 2**h tiles is split in half along its widest feature."""
    x = read_only(x)
    n, d = x.shape
    tile_size = VECTOR_BYTES // x.itemsize
    node_size = tile_size * _power_of_two(math.ceil(n / tile_size))
    keys = np.arange(n)  # A key holds a row in its low half, and a coordinate in its high half.
    order = np.empty(n, np.int32)

    def halve(node: slice) -> None:
        _split_nodes(x, keys[node], node_size, node_size // 2)

    def finish_subtree(node: slice) -> None:
        rows = keys[node] & _ROW_MASK
        local_keys = np.arange(len(rows))
        _split_nodes(read_only(x.take(rows, axis=0)), local_keys, node_size, tile_size)
        order[node] = rows.take(local_keys & _ROW_MASK)

    while node_size > tile_size and (node_size * d > _SUBTREE_VALUES or node_size > max(n // 8, _SUBTREE_ROWS)):
        parallel_map(halve, blocks(n, node_size))
        node_size //= 2
    parallel_map(finish_subtree, blocks(n, node_size))
    return order


@kernel
def _split_nodes(x: Array, keys: Array, size: int, final_size: int) -> None:
    """Halve nodes of `size` rows until they have `final_size`."""
    while size > final_size:
        for start in range(0, len(keys) - size // 2, size):
            node = keys[start : start + size]
            _write_coordinates(x, node, _widest_feature(x, node))
            _quickselect(node, size // 2)
        size //= 2


@inline
def _write_coordinates(x: Array, keys: Array, feature: int) -> None:
    """A key has room for 32 bits of a float. Taken about a middling value, they are finest where the cut falls."""
    first = _value(x, keys, 0, feature)
    last = _value(x, keys, len(keys) - 1, feature)
    origin = _median(first, last, _value(x, keys, len(keys) // 2, feature))
    for i in range(len(keys)):
        bits = np.float64(_value(x, keys, i, feature) - origin).view(np.int64)
        flip_if_negative = (bits >> 63) & _ROW_MASK  # Negative floats are then ordered as their bits are, too.
        coordinate = (bits >> 32) ^ flip_if_negative
        put(keys, i, (coordinate << 32) | (item(keys, i) & _ROW_MASK))


@inline
def _value(x: Array, keys: Array, i: int, feature: int) -> float:
    row = item(keys, i) & _ROW_MASK
    return item(x, row * x.shape[1] + feature)


@inline
def _widest_feature(x: Array, keys: Array) -> int:
    """Return the feature with the widest range in a sample."""
    sample_size = 32 if len(keys) > 256 else 8
    step = max(1, len(keys) // sample_size)
    best = 0
    widest = -1.0
    for f in range(x.shape[1]):
        low = math.inf
        high = -math.inf
        for i in range(step // 2, len(keys), step):
            value = _value(x, keys, i, f)
            low = min(low, value)
            high = max(high, value)
        best = f if high - low > widest else best
        widest = max(high - low, widest)
    return best


@routine
def _quickselect(keys: Array, count: int) -> None:
    """Move the `count` least of some distinct keys to the front."""
    start = 0
    stop = len(keys)
    seed = 12345
    while start < count < stop:
        size = stop - start
        last = stop - 1
        # The pivot goes last. It is the wanted quantile of a sample, or the median of three.
        if size >= _FEWEST_FOR_PIVOT_SAMPLE:
            seed = _sort_sample(keys, start, size, seed)
            _swap(keys, last, start + _PIVOT_SAMPLE * (count - start) // size)
        elif size > 2:
            middle = start + size // 2
            a, b, c = item(keys, start), item(keys, middle), item(keys, last)
            put(keys, start, min(a, b, c))
            put(keys, middle, max(a, b, c))
            put(keys, last, _median(a, b, c))

        pivot = item(keys, last)
        cut = start
        for i in range(start, last):  # Lomuto's partition, with no branch.
            key = item(keys, i)
            put(keys, i, item(keys, cut))
            put(keys, cut, key)
            cut += key < pivot
        _swap(keys, cut, last)
        if cut < count:
            start = cut + 1
        else:
            stop = cut


@inline
def _sort_sample(keys: Array, start: int, size: int, seed: int) -> int:
    """Gather random keys at `start`, in order. Return the next seed of Lehmer's generator."""
    for i in range(_PIVOT_SAMPLE):
        seed = (seed * 48271) % (2**31 - 1)
        offset = (seed * (size - i)) >> 31
        _swap(keys, start + i, start + i + offset)
        for j in range(start + i, start, -1):
            a, b = item(keys, j - 1), item(keys, j)
            put(keys, j - 1, min(a, b))
            put(keys, j, max(a, b))
    return seed


@inline
def _median(a: float, b: float, c: float) -> float:
    return max(min(a, b), min(max(a, b), c))


@inline
def _swap(keys: Array, i: int, j: int) -> None:
    a, b = item(keys, i), item(keys, j)
    put(keys, i, b)
    put(keys, j, a)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
