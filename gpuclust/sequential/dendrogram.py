"""SciPy's linkage matrix: writing one from a list of merges, and reading it."""

from __future__ import annotations

import numpy as np

from gpuclust.backends.numpy.runtime.jit import inline, kernel
from gpuclust.backends.numpy.simd.vector import item, put
from gpuclust.backends.protocol import Array
from gpuclust.sequential.forest import fetch_ahead, marked_root, spans


def linkage_matrix(a: Array, b: Array, heights: Array, *, sided: bool = False) -> Array:
    """Return the (n − 1, 4) matrix whose i-th merge joins the clusters that hold rows `a[i]` and `b[i]`.

    The pairs must span n rows without a cycle. They are taken in the order given. Of two clusters, the one with the
    lower number comes first, as in SciPy; or, if `sided`, the one that holds `a[i]`.
    """
    a, b = np.ascontiguousarray(a, np.int32), np.ascontiguousarray(b, np.int32)
    heights = np.ascontiguousarray(heights, np.float64)
    matrix, links = np.empty((len(a), 4)), np.full((len(a) + 1, 2), -1, np.int32)
    for start, stop in spans(len(a)):
        _number(a, b, heights, sided, links, matrix, start, stop)
    return matrix


def flat_clusters(children: Array, wanted: Array) -> tuple[Array, Array]:
    """Make the `wanted` merges, other than those that rest on one that is not made.

    Return the rows' labels, numbered in the order of their first rows, and each label's number in the tree.
    """
    n = len(children) + 1
    labels, nodes = np.empty(n, np.intp), np.empty(n, np.intp)
    made = np.concatenate([np.ones(n, np.bool_), wanted])
    tops, numbers = np.arange(2 * n - 1, dtype=np.uint32), np.zeros(2 * n - 1, np.int32)
    k = _flatten(np.array(children, np.uint32, order="C"), made, tops, numbers, labels, nodes)
    return labels, nodes[:k]


@kernel
def _number(
    a: Array, b: Array, heights: Array, sided: bool, links: Array, matrix: Array, start: int, stop: int
) -> None:
    """Union by size, with path compression. In `links`, a root has minus its size, and the merge that made it."""
    n = len(links)
    for i in range(start, stop):
        fetch_ahead(links, a, i, 2)
        fetch_ahead(links, b, i, 2)
        one, other = marked_root(links, item(a, i), 2), marked_root(links, item(b, i), 2)
        first, second = _node(links, one, n), _node(links, other, n)
        size = -item(links, 2 * one) - item(links, 2 * other)
        put(matrix, 4 * i, first if sided else min(first, second))
        put(matrix, 4 * i + 1, second if sided else max(first, second))
        put(matrix, 4 * i + 2, item(heights, i))
        put(matrix, 4 * i + 3, size)
        large = one if item(links, 2 * one) <= item(links, 2 * other) else other
        for row in (np.int64(item(a, i)), np.int64(item(b, i)), one, other):
            put(links, 2 * row, large)
        put(links, 2 * large, -size)
        put(links, 2 * large + 1, i)


@inline
def _node(links: Array, root: int, n: int) -> int:
    merge = item(links, 2 * root + 1)
    return root if merge < 0 else n + merge


@kernel
def _flatten(children: Array, made: Array, tops: Array, numbers: Array, labels: Array, nodes: Array) -> int:
    """`numbers` count from 1, so that the many that are never used can stay untouched zeros."""
    n, k = len(labels), 0
    for i in range(n - 1):
        made[n + i] &= made[children[i, 0]] & made[children[i, 1]]
    for i in range(n - 2, -1, -1):
        if made[n + i]:
            tops[children[i, 0]] = tops[children[i, 1]] = tops[n + i]
    for row in range(n):
        if not numbers[tops[row]]:
            numbers[tops[row]], nodes[k] = k + 1, tops[row]
            k += 1
        labels[row] = numbers[tops[row]] - 1
    return k
