"""SciPy's linkage matrix: writing one from a list of merges, and reading it."""

from __future__ import annotations

import numpy as np

from gpuclust.backends.numpy.jit import inline, kernel
from gpuclust.backends.protocol import Array


def linkage_matrix(a: Array, b: Array, heights: Array, *, sided: bool = False) -> Array:
    """Return the (n − 1, 4) matrix whose i-th merge joins the clusters that hold rows `a[i]` and `b[i]`.

    The pairs must span n rows without a cycle. They are taken in the order given. Of two clusters, the one with the
    lower number comes first, as in SciPy; or, if `sided`, the one that holds `a[i]`.
    """
    matrix = np.empty((len(a), 4))
    matrix[:, 0], matrix[:, 1], matrix[:, 2] = a, b, heights
    _number(matrix, sided, np.empty(len(a) + 1, np.int32), np.empty(len(a) + 1, np.int64))
    return matrix


def flat_clusters(children: Array, wanted: Array) -> tuple[Array, Array]:
    """Make the `wanted` merges, other than those that rest on one that is not made.

    Return the rows' labels, numbered in the order of their first rows, and each label's number in the tree.
    """
    n = len(children) + 1
    labels, nodes = np.empty(n, np.intp), np.empty(n, np.intp)
    made = np.concatenate([np.ones(n, np.bool_), wanted])
    k = _flatten(
        np.array(children, np.intp, order="C"), made, np.arange(2 * n - 1), np.full(2 * n - 1, -1), labels, nodes
    )
    return labels, nodes[:k]


@kernel
def _number(matrix: Array, sided: bool, parents: Array, nodes: Array) -> None:
    """Turn rows into clusters. A root holds minus its size in `parents`, and its cluster's number in `nodes`."""
    for row in range(len(parents)):
        parents[row], nodes[row] = -1, row
    for i in range(len(matrix)):
        first, second = _root(parents, int(matrix[i, 0])), _root(parents, int(matrix[i, 1]))
        if not sided and nodes[first] > nodes[second]:
            first, second = second, first
        size = -parents[first] - parents[second]
        matrix[i, 0], matrix[i, 1], matrix[i, 3] = nodes[first], nodes[second], size
        large, small = (first, second) if parents[first] <= parents[second] else (second, first)
        parents[large], parents[small], nodes[large] = -size, large, len(parents) + i


@inline
def _root(parents: Array, row: int) -> int:
    while parents[row] >= 0:
        row = parents[row]
    return row


@kernel
def _flatten(children: Array, made: Array, tops: Array, numbers: Array, labels: Array, nodes: Array) -> int:
    n, k = len(labels), 0
    for i in range(n - 1):
        made[n + i] &= made[children[i, 0]] & made[children[i, 1]]
    for i in range(n - 2, -1, -1):
        if made[n + i]:
            tops[children[i, 0]] = tops[children[i, 1]] = tops[n + i]
    for row in range(n):
        if numbers[tops[row]] < 0:
            numbers[tops[row]], nodes[k] = k, tops[row]
            k += 1
        labels[row] = numbers[tops[row]]
    return k
