"""HDBSCAN's condensed tree: the life of each cluster as the distance falls.

All edges of one height are cut together, so the tree is a function of the rows and not of their order. A *height* is
a mutual reachability distance, and λ is its inverse.

One pass goes up through the edges with two union-find forests. The first joins rows into groups that are too small to
be clusters. A group *settles* when it joins a cluster or becomes one: its root then names that cluster, and it never
changes again. The second forest joins the clusters, and is small enough to stay in cache.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.numpy.runtime.jit import inline, kernel
from gpuclust.backends.numpy.runtime.parallel import (
    Range,
    parallel_for,
    parallel_kernel,
)
from gpuclust.backends.numpy.simd.vector import item, prefetch, put
from gpuclust.backends.protocol import Array
from gpuclust.sequential.forest import fetch_ahead, marked_root, root_of, spans

_GROWING = np.dtype(
    [
        ("height", np.float64),  # The latest at which it was met.
        ("size", np.int32),
        ("size_below", np.int32),  # Below that height. `mass` and `peak` cover only these rows.
        ("mass", np.float64),
        ("peak", np.float64),
        ("death", np.float64),
        ("parent", np.int32),
        ("has_children", np.int32),
    ]
)
_BRIEF, _OLD, _NEW_PARENT = range(3)  # Of two clusters that meet, the one of the higher kind takes in the other.


class Clusters(NamedTuple):
    """Children come before their parents, and the root is last."""

    parents: Array  # −1 for the root.
    sizes: Array  # At birth.
    births: Array  # The height at which it parts from its parent, and infinity for the root.
    deaths: Array  # The height at which it splits, or its last rows leave.
    masses: Array  # The sum over its rows of the λ at which they leave it.
    peaks: Array  # The least height above zero at which it loses rows. Copies of a row are infinitely dense.


class Condensed(NamedTuple):
    clusters: Clusters
    homes: Array  # The last cluster of each row, and −1 for a row on no edge.
    heights: Array  # The height at which it leaves that cluster.


def condense(a: Array, b: Array, heights: Array, n_rows: int, min_cluster_size: int) -> Condensed:
    """Condense a spanning tree whose edges are sorted by height."""
    least = min(min_cluster_size, len(a) + 1)  # The root is a cluster at any size.
    room, count = 2 * ((len(a) + 1) // least), 0
    links, exits = np.full(n_rows, -1, np.int32), np.empty(n_rows)
    tops, growing = np.empty(room, np.int32), np.empty(room, _GROWING)
    for start, stop in spans(len(a)):
        count = _ascend(a[start:stop], b[start:stop], heights[start:stop], least, links, exits, tops, growing, count)

    numbers = np.empty(count, np.int32)
    clusters = Clusters(np.empty(count, np.int32), np.empty(count, np.int32), *np.empty((4, count)))
    n_lasting = _keep_lasting(growing[:count], tops, numbers, clusters)
    tree = Condensed(Clusters(*(column[:n_lasting] for column in clusters)), np.empty(n_rows, np.int32), exits)
    parallel_for(_find_homes, n_rows, 200, links, least, numbers, tree)
    return tree


@kernel
def _ascend(
    a: Array, b: Array, heights: Array, least: int, links: Array, exits: Array, tops: Array, growing: Array, count: int
) -> int:
    """Take in some edges, and return the new count of clusters, which are numbered in order of their deaths.

    In `links`, a root holds minus its group's size. Once settled, it holds −(`least` + its cluster), and its height is
    in `exits`.
    """
    for edge in range(len(a)):
        fetch_ahead(links, a, edge, 1)
        fetch_ahead(links, b, edge, 1)
        one, other = marked_root(links, item(a, edge), 1), marked_root(links, item(b, edge), 1)
        large, small = (one, other) if item(links, one) <= item(links, other) else (other, one)
        large_mark, small_mark, height = -item(links, large), -item(links, small), item(heights, edge)
        if small_mark >= least:
            one, other = root_of(tops, large_mark - least), root_of(tops, small_mark - least)
            count = _join(tops, growing, one, other, height, count)
        elif large_mark >= least:
            cluster = root_of(tops, large_mark - least)
            _grow(growing[np.uint64(cluster)], small_mark, height)
            put(links, small, -(least + cluster))
            put(exits, small, height)
        elif large_mark + small_mark < least:
            put(links, small, large)
            put(links, large, -(large_mark + small_mark))
        else:
            _found(tops, growing, count, large_mark + small_mark, height)
            put(links, small, large)
            put(links, large, -(least + count))
            put(exits, large, height)
            count += 1
    return count


@inline
def _found(tops: Array, growing: Array, number: int, size: int, height: float) -> None:
    tops[number], new = number, growing[number]
    new.size, new.size_below, new.parent, new.has_children = size, 0, -1, False
    new.height, new.death, new.mass, new.peak = height, height, 0.0, math.inf


@inline
def _grow(cluster: Any, n_rows: int, height: float) -> None:
    """The rows of one height add to the mass together, so that its rounding does not depend on their order."""
    if height != cluster.height:
        _weigh(cluster)
        cluster.height = height
    cluster.size += n_rows


@inline
def _weigh(cluster: Any) -> None:
    if cluster.size > cluster.size_below:
        cluster.mass += (cluster.size - cluster.size_below) / cluster.height
        cluster.size_below = cluster.size
        cluster.peak = min(cluster.peak, cluster.height if cluster.height > 0 else math.inf)


@inline
def _join(tops: Array, growing: Array, one: int, other: int, height: float, count: int) -> int:
    """Two old clusters get a parent. One that was founded at this very height never existed on its own."""
    first, second = _kind(growing[one], height), _kind(growing[other], height)
    if first == second == _OLD:
        _found(tops, growing, count, 0, height)
        _adopt(tops, growing, count, one)
        _adopt(tops, growing, count, other)
        return count + 1
    _adopt(tops, growing, one if first >= second else other, other if first >= second else one)
    return count


@inline
def _kind(cluster: Any, height: float) -> int:
    _grow(cluster, 0, height)
    return _OLD if cluster.size_below else _NEW_PARENT if cluster.has_children else _BRIEF


@inline
def _adopt(tops: Array, growing: Array, keeper: int, number: int) -> None:
    """The rows that a child gained at this height are its parent's. That may leave it none."""
    parent, child = growing[keeper], growing[number]
    parent.size += child.size
    parent.has_children |= child.size_below > 0
    tops[number], child.parent, child.size = keeper, keeper, child.size_below


@kernel
def _keep_lasting(growing: Array, keepers: Array, numbers: Array, clusters: Clusters) -> int:
    """Number the clusters that kept some rows, and return their count. The others take their keepers' numbers."""
    count = 0
    for old in range(len(growing)):
        keepers[old] = old if growing[old].size else growing[old].parent
        numbers[old] = count
        count += growing[old].size > 0
    for old in range(len(growing)):
        numbers[old] = numbers[root_of(keepers, old)]
    for old in range(len(growing)):
        cluster, new = growing[old], numbers[old]
        if cluster.size:
            _weigh(cluster)
            clusters.parents[new] = numbers[cluster.parent] if cluster.parent >= 0 else -1
            clusters.births[new] = cluster.height if cluster.parent >= 0 else math.inf
            clusters.sizes[new], clusters.deaths[new] = cluster.size, cluster.death
            clusters.masses[new], clusters.peaks[new] = cluster.mass, cluster.peak
    return count


@parallel_kernel
def _find_homes(part: Range, links: Array, least: int, numbers: Array, tree: Condensed) -> None:
    """Give each row the cluster and the height of its group's root. No thread changes that of a settled root."""
    clusters, homes, heights = tree
    for row in range(part.start, part.stop):
        ahead = max(item(links, min(row + 32, len(links) - 1)), 0)
        prefetch(links, ahead)
        prefetch(heights, ahead)
        root = marked_root(links, row, 1)
        put(homes, row, -item(links, root) - least)
        put(heights, row, item(heights, root))
    for row in range(part.start, part.stop):  # With no branch to mispredict here, the cache misses overlap.
        if item(homes, row) < 0:
            homes[row], heights[row] = -1, math.inf
            continue
        home = item(numbers, item(homes, row))
        if item(heights, row) == item(clusters.births, home) and item(clusters.parents, home) >= 0:
            home = item(clusters.parents, home)
        put(homes, row, home)
