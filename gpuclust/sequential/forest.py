"""Union-find, and what it and other single passes make of a spanning forest."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gpuclust.backends.numpy.runtime.jit import as_index, inline, kernel
from gpuclust.backends.numpy.simd.vector import item, prefetch, put
from gpuclust.backends.protocol import Array

_AHEAD = 16  # Edges between asking for a cache line and reading it.
_EDGES_PER_CALL = 2**22  # Python hears Ctrl-C between calls.


def join_groups(sizes: Array, own: Array, other: Array) -> tuple[Array, Array, Array]:
    """Give each group the first of the edges that it `own`s, and join the groups along these edges.

    Return the edges that closed no cycle, each old group's new number, and the new groups' sizes.
    """
    chosen, numbers = np.full(len(sizes), -1, np.int32), np.arange(len(sizes), dtype=np.int32)
    totals = np.zeros_like(sizes)
    n_groups = _join_groups(sizes, own, other, chosen, numbers, totals)
    return chosen[: len(sizes) - n_groups], numbers, totals[:n_groups]


def kruskal(a: Array, b: Array, n_rows: int) -> Array:
    """Return a mask of the edges that close no cycle, when they are taken in the order given."""
    parents, chosen = np.arange(n_rows, dtype=np.int32), np.empty(len(a), np.bool_)
    for start, stop in spans(len(a)):
        _kruskal(a[start:stop], b[start:stop], parents, chosen[start:stop])
    return chosen


def away_from_first_row(a: Array, b: Array) -> tuple[Array, Array]:
    """Turn a spanning tree's edges so that each leads away from row 0."""
    neighbors = np.zeros((len(a) + 1, 2), np.int32)
    _find_parents(a, b, neighbors, np.empty(len(a) + 2, np.int32))
    forward = neighbors[:, 1].take(b) == a
    return np.where(forward, a, b), np.where(forward, b, a)


def spans(n_edges: int) -> Iterator[tuple[int, int]]:
    """Yield the start and the stop of each call in a pass over edges."""
    for start in range(0, n_edges, _EDGES_PER_CALL):
        yield start, min(start + _EDGES_PER_CALL, n_edges)


@kernel
def _join_groups(sizes: Array, own: Array, other: Array, chosen: Array, parents: Array, totals: Array) -> int:
    for edge in range(len(own) - 1, -1, -1):
        put(chosen, item(own, edge), edge)
    n_edges = n_groups = 0
    for group in range(len(sizes)):
        edge = item(chosen, group)
        if edge >= 0:
            put(chosen, n_edges, edge)
            n_edges += _unite(parents, group, item(other, edge))
    for group in range(len(sizes)):  # A parent comes before its children, so it holds its number by then.
        parent = item(parents, group)
        put(parents, group, n_groups)
        number = item(parents, parent)
        put(parents, group, number)
        put(totals, number, item(totals, number) + item(sizes, group))
        n_groups += parent == group
    return n_groups


@kernel
def _kruskal(a: Array, b: Array, parents: Array, chosen: Array) -> None:
    for edge in range(len(a)):
        fetch_ahead(parents, a, edge, 1)
        fetch_ahead(parents, b, edge, 1)
        chosen[edge] = _unite(parents, item(a, edge), item(b, edge))


@kernel
def _find_parents(a: Array, b: Array, neighbors: Array, leaves: Array) -> None:
    """Pluck leaves until only row 0 is left. A row has the number of its neighbours, and their XOR: at last, one."""
    for edge in range(len(a)):
        for row, other in ((item(a, edge), item(b, edge)), (item(b, edge), item(a, edge))):
            put(neighbors, 2 * row, item(neighbors, 2 * row) + 1)
            put(neighbors, 2 * row + 1, item(neighbors, 2 * row + 1) ^ other)
    n_leaves = 0
    for row in range(1, len(neighbors)):
        put(leaves, n_leaves, row)
        n_leaves += item(neighbors, 2 * row) == 1
    for turn in range(len(a)):
        leaf = item(leaves, turn)
        parent = item(neighbors, 2 * leaf + 1)
        left = item(neighbors, 2 * parent) - 1
        put(neighbors, 2 * parent, left)
        put(neighbors, 2 * parent + 1, item(neighbors, 2 * parent + 1) ^ leaf)
        put(leaves, n_leaves, parent)
        n_leaves += (left == 1) & (parent != 0)
        prefetch(neighbors, 2 * item(leaves, min(turn + 2 * _AHEAD, n_leaves - 1)))
        prefetch(neighbors, 2 * item(neighbors, 2 * item(leaves, min(turn + _AHEAD, n_leaves - 1)) + 1))


@inline
def root_of(parents: Array, row: int) -> int:
    """Find a root, which is its own parent, with path halving."""
    while item(parents, row) != row:
        put(parents, row, item(parents, item(parents, row)))
        row = item(parents, row)
    return row


@inline
def marked_root(links: Array, row: int, width: int) -> int:
    """Find a root in a forest of `width` items to a row. The first is the row's parent, or negative at a root."""
    root = as_index(row)
    while item(links, width * root) >= 0:
        root = as_index(item(links, width * root))
    return root


@inline
def fetch_ahead(links: Array, ends: Array, edge: int, width: int) -> None:
    """Prefetch what `marked_root` will read for later edges. In order of height, they lie anywhere in memory."""
    last = len(ends) - 1
    prefetch(links, width * np.int64(item(ends, min(edge + 2 * _AHEAD, last))))
    parent = item(links, width * np.int64(item(ends, min(edge + _AHEAD, last))))
    prefetch(links, width * np.int64(max(parent, 0)))


@inline
def _unite(parents: Array, a: int, b: int) -> bool:
    """Hang the higher root under the lower, and tell whether they differed."""
    a, b = root_of(parents, a), root_of(parents, b)
    put(parents, max(a, b), min(a, b))
    return a != b
