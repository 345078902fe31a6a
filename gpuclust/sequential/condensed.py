"""HDBSCAN's condensed tree (Campello, Moulavi and Sander, 2013): the life of each cluster as the distance falls.

All edges of one height are cut together, so the tree is a function of the rows and not of their order. A *height* is
a mutual reachability distance, and λ is its inverse.

One pass goes up through the edges with two union-find forests. The first joins rows into components that are too small
to be clusters. A component is *assigned* when it joins a cluster or becomes one: its root then names that cluster, and
it never changes again. The second forest joins the clusters, and is small enough to stay in cache.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.numpy.runtime.jit import inline, kernel
from gpuclust.backends.numpy.runtime.parallel import Range, parallel_for, parallel_kernel
from gpuclust.backends.numpy.simd.vector import item, prefetch, put
from gpuclust.backends.protocol import Array
from gpuclust.sequential.forest import edge_ranges, marked_root, prefetch_ends, root_of

_PREFETCH_DISTANCE = 32  # Rows.

# A cluster, while the pass is under way.
_RECORD = np.dtype(
    [
        ("height", np.float64),  # Of the last edge that touched it.
        ("size", np.int32),
        ("size_below", np.int32),  # Below that height. `mass` and `peak` cover only these rows.
        ("mass", np.float64),
        ("peak", np.float64),
        ("death", np.float64),
        ("parent", np.int32),
        ("has_children", np.int32),
    ]
)

# What a cluster is when an edge joins it to another. The one of the higher kind absorbs the other.
_NEW_LEAF = 0  # Made at this very height, so it never existed on its own.
_OLDER = 1
_NEW_PARENT = 2  # Made at this very height, for older clusters.


class CondensedClusters(NamedTuple):
    """Children come before their parents, and the root is last."""

    parents: Array  # −1 for the root.
    sizes: Array  # At birth.
    births: Array  # The height at which it parts from its parent, and infinity for the root.
    deaths: Array  # The height at which it splits, or its last rows leave.
    masses: Array  # The sum over its rows of the λ at which they leave it.
    peaks: Array  # The least height above zero at which it loses rows. Copies of a row are infinitely dense.


class Condensed(NamedTuple):
    clusters: CondensedClusters
    last_clusters: Array  # The last cluster of each row, and −1 for a row on no edge.
    heights: Array  # The height at which it leaves that cluster.


class _RowForest(NamedTuple):
    links: Array  # A root holds minus its component's size. Once assigned, it holds −(`min_size` + its cluster).
    heights: Array  # For a root, the height at which it was assigned.
    min_size: int


class _ClusterForest(NamedTuple):
    parents: Array  # For union-find, which shortens the paths. A record keeps the true parent.
    records: Array


def condense(a: Array, b: Array, heights: Array, n_rows: int, min_cluster_size: int) -> Condensed:
    """Condense a spanning tree whose edges are sorted by height."""
    n_spanned = len(a) + 1
    min_size = min(min_cluster_size, n_spanned)  # The root is a cluster at any size.
    most_clusters = 2 * (n_spanned // min_size)
    rows = _RowForest(np.full(n_rows, -1, np.int32), np.empty(n_rows), min_size)
    forest = _ClusterForest(np.empty(most_clusters, np.int32), np.empty(most_clusters, _RECORD))
    count = 0
    for start, stop in edge_ranges(len(a)):
        count = _add_edges(a[start:stop], b[start:stop], heights[start:stop], rows, forest, count)

    new_numbers = np.empty(count, np.int32)
    n_clusters = _drop_empty(forest.records[:count], forest.parents, new_numbers)
    clusters = CondensedClusters(*np.empty((2, n_clusters), np.int32), *np.empty((4, n_clusters)))
    _write_clusters(forest.records[:count], new_numbers, clusters)

    last_clusters = np.empty(n_rows, np.int32)
    parallel_for(_place_rows, n_rows, 200, rows, new_numbers, clusters, last_clusters)
    return Condensed(clusters, last_clusters, rows.heights)


@kernel
def _add_edges(a: Array, b: Array, heights: Array, rows: _RowForest, forest: _ClusterForest, count: int) -> int:
    """Take in some edges, and return the new count of clusters, which are numbered in order of their deaths."""
    links, assigned_heights, min_size = rows
    for edge in range(len(a)):
        prefetch_ends(links, a, edge, 1)
        prefetch_ends(links, b, edge, 1)
        height = item(heights, edge)
        root_a = marked_root(links, item(a, edge), 1)
        root_b = marked_root(links, item(b, edge), 1)
        large, small = (root_a, root_b) if item(links, root_a) <= item(links, root_b) else (root_b, root_a)
        large_mark = -item(links, large)
        small_mark = -item(links, small)

        if small_mark >= min_size:  # Two clusters join.
            one = root_of(forest.parents, large_mark - min_size)
            other = root_of(forest.parents, small_mark - min_size)
            count = _join_clusters(forest, one, other, height, count)
        elif large_mark >= min_size:  # A small component joins a cluster.
            cluster = root_of(forest.parents, large_mark - min_size)
            record = forest.records[np.uint64(cluster)]
            _advance(record, height)
            record.size += small_mark
            put(links, small, -(min_size + cluster))
            put(assigned_heights, small, height)
        elif large_mark + small_mark < min_size:  # Two small components make another.
            put(links, small, large)
            put(links, large, -(large_mark + small_mark))
        else:  # Two small components make a cluster.
            _new_cluster(forest, count, large_mark + small_mark, height)
            put(links, small, large)
            put(links, large, -(min_size + count))
            put(assigned_heights, large, height)
            count += 1
    return count


@inline
def _new_cluster(forest: _ClusterForest, cluster: int, size: int, height: float) -> None:
    forest.parents[cluster] = cluster
    record = forest.records[cluster]
    record.height = height
    record.size = size
    record.size_below = 0
    record.mass = 0.0
    record.peak = math.inf
    record.death = height
    record.parent = -1
    record.has_children = False


@inline
def _advance(record: Any, height: float) -> None:
    """The rows of one height add to the mass together, so that its rounding does not depend on their order."""
    if height != record.height:
        _add_latest_rows(record)
        record.height = height


@inline
def _add_latest_rows(record: Any) -> None:
    if record.size > record.size_below:
        record.mass += (record.size - record.size_below) / record.height
        record.size_below = record.size
        record.peak = min(record.peak, record.height if record.height > 0 else math.inf)


@inline
def _join_clusters(forest: _ClusterForest, one: int, other: int, height: float, count: int) -> int:
    """Return the new count of clusters. Only two older ones need a new parent."""
    _advance(forest.records[one], height)
    _advance(forest.records[other], height)
    one_kind = _kind(forest.records[one])
    other_kind = _kind(forest.records[other])
    if one_kind == other_kind == _OLDER:
        _new_cluster(forest, count, 0, height)
        _absorb(forest, count, one)
        _absorb(forest, count, other)
        return count + 1
    if one_kind >= other_kind:
        _absorb(forest, one, other)
    else:
        _absorb(forest, other, one)
    return count


@inline
def _kind(record: Any) -> int:
    if record.size_below:
        return _OLDER
    return _NEW_PARENT if record.has_children else _NEW_LEAF


@inline
def _absorb(forest: _ClusterForest, parent: int, child: int) -> None:
    """The rows that a child gained at this height are its parent's. That may leave it empty."""
    above = forest.records[parent]
    below = forest.records[child]
    above.size += below.size
    above.has_children |= below.size_below > 0
    below.size = below.size_below
    below.parent = parent
    forest.parents[child] = parent


@kernel
def _drop_empty(records: Array, scratch: Array, new_numbers: Array) -> int:
    """Number the clusters that kept some rows, and return their count. An empty one takes its absorber's number."""
    count = 0
    for old in range(len(records)):
        scratch[old] = old if records[old].size else records[old].parent
        new_numbers[old] = count
        count += records[old].size > 0
    for old in range(len(records)):
        new_numbers[old] = new_numbers[root_of(scratch, old)]
    return count


@kernel
def _write_clusters(records: Array, new_numbers: Array, clusters: CondensedClusters) -> None:
    for old in range(len(records)):
        record = records[old]
        if not record.size:
            continue
        _add_latest_rows(record)
        new = new_numbers[old]
        is_root = record.parent < 0
        clusters.parents[new] = -1 if is_root else new_numbers[record.parent]
        clusters.sizes[new] = record.size
        clusters.births[new] = math.inf if is_root else record.height
        clusters.deaths[new] = record.death
        clusters.masses[new] = record.mass
        clusters.peaks[new] = record.peak


@parallel_kernel
def _place_rows(
    part: Range, rows: _RowForest, new_numbers: Array, clusters: CondensedClusters, last_clusters: Array
) -> None:
    """Give each row the cluster and the height of its component's root. No thread changes an assigned root's height."""
    links, heights, min_size = rows
    for row in range(part.start, part.stop):
        later_parent = max(item(links, min(row + _PREFETCH_DISTANCE, len(links) - 1)), 0)
        prefetch(links, later_parent)
        prefetch(heights, later_parent)
        root = marked_root(links, row, 1)
        put(last_clusters, row, -item(links, root) - min_size)
        put(heights, row, item(heights, root))

    for row in range(part.start, part.stop):  # With no branch to mispredict here, the cache misses overlap.
        if item(last_clusters, row) < 0:
            last_clusters[row] = -1
            heights[row] = math.inf
            continue
        cluster = item(new_numbers, item(last_clusters, row))
        # A row that leaves at the very height of a cluster's birth was only ever in the parent.
        if item(heights, row) == item(clusters.births, cluster) and item(clusters.parents, cluster) >= 0:
            cluster = item(clusters.parents, cluster)
        put(last_clusters, row, cluster)
