"""SciPy's linkage matrix: writing one from a list of merges, and reading it.

Its *nodes* are numbered as in SciPy: the n rows come first, and the union from merge i is node n + i.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuclust.backends.numpy.runtime.jit import as_index, inline, kernel
from gpuclust.backends.numpy.simd.vector import item, put
from gpuclust.backends.protocol import Array
from gpuclust.sequential.forest import edge_ranges, marked_root, prefetch_ends

# The union-find forest has two items for each row, side by side so that they share a cache line.
_PARENT = 0  # At a root, minus the size of its cluster.
_LAST_MERGE = 1  # At a root, the merge that made its cluster, or −1.
_WIDTH = 2


class FlatClusters(NamedTuple):
    labels: Array  # Of the rows, numbered in the order of each cluster's first row.
    nodes: Array  # Of each label.


def linkage_matrix(a: Array, b: Array, heights: Array, *, sided: bool = False) -> Array:
    """Return the (n − 1, 4) matrix whose i-th merge joins the clusters that hold rows `a[i]` and `b[i]`.

    The pairs must span n rows without a cycle. They are taken in the order given. Of two clusters, the one with the
    lower number comes first, as in SciPy; or, if `sided`, the one that holds `a[i]`.
    """
    a, b = np.ascontiguousarray(a, np.int32), np.ascontiguousarray(b, np.int32)
    heights = np.ascontiguousarray(heights, np.float64)
    matrix = np.empty((len(a), 4))
    forest = np.full((len(a) + 1, _WIDTH), -1, np.int32)
    for start, stop in edge_ranges(len(a)):
        _write_merges(a, b, heights, sided, forest, matrix, start, stop)
    return matrix


def flat_clusters(children: Array, wanted: Array) -> FlatClusters:
    """Make the `wanted` merges, other than those that rest on one that is not made."""
    n = len(children) + 1
    is_made = np.concatenate([np.ones(n, np.bool_), wanted])
    tops = np.arange(2 * n - 1, dtype=np.uint32)
    _find_tops(np.array(children, np.uint32, order="C"), is_made, tops)

    labels = np.empty(n, np.intp)
    nodes = np.empty(n, np.intp)
    n_clusters = _label_rows(tops, np.zeros(2 * n - 1, np.int32), labels, nodes)
    return FlatClusters(labels, nodes[:n_clusters])


@kernel
def _write_merges(
    a: Array, b: Array, heights: Array, sided: bool, forest: Array, matrix: Array, start: int, stop: int
) -> None:
    """Union by size, with path compression."""
    for i in range(start, stop):
        prefetch_ends(forest, a, i, _WIDTH)
        prefetch_ends(forest, b, i, _WIDTH)
        row_a, row_b = as_index(item(a, i)), as_index(item(b, i))
        root_a, root_b = marked_root(forest, row_a, _WIDTH), marked_root(forest, row_b, _WIDTH)
        node_a, node_b = _node_of(forest, root_a), _node_of(forest, root_b)
        size_a, size_b = _size_of(forest, root_a), _size_of(forest, root_b)

        put(matrix, 4 * i, node_a if sided else min(node_a, node_b))
        put(matrix, 4 * i + 1, node_b if sided else max(node_a, node_b))
        put(matrix, 4 * i + 2, item(heights, i))
        put(matrix, 4 * i + 3, size_a + size_b)

        root = root_a if size_a >= size_b else root_b
        for row in (row_a, row_b, root_a, root_b):
            put(forest, _WIDTH * row + _PARENT, root)
        put(forest, _WIDTH * root + _PARENT, -(size_a + size_b))
        put(forest, _WIDTH * root + _LAST_MERGE, i)


@inline
def _node_of(forest: Array, root: int) -> int:
    merge = item(forest, _WIDTH * root + _LAST_MERGE)
    return root if merge < 0 else len(forest) + merge


@inline
def _size_of(forest: Array, root: int) -> int:
    return -item(forest, _WIDTH * root + _PARENT)


@kernel
def _find_tops(children: Array, is_made: Array, tops: Array) -> None:
    """Give each node the highest node above it that is made. `tops` begin as the nodes themselves."""
    n = len(children) + 1
    for i in range(n - 1):
        is_made[n + i] &= is_made[children[i, 0]] & is_made[children[i, 1]]
    for i in range(n - 2, -1, -1):
        if is_made[n + i]:
            tops[children[i, 0]] = tops[children[i, 1]] = tops[n + i]


@kernel
def _label_rows(tops: Array, numbers: Array, labels: Array, nodes: Array) -> int:
    """Return the number of clusters. The nodes' `numbers` count from 1, so that most can stay untouched zeros."""
    n_clusters = 0
    for row in range(len(labels)):
        top = tops[row]
        if not numbers[top]:
            nodes[n_clusters] = top
            n_clusters += 1
            numbers[top] = n_clusters
        labels[row] = numbers[top] - 1
    return n_clusters
