"""The two halves of a silhouette: how far each row is from its own cluster, and from the nearest other one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpuclust.backends import to_host
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.backend import Backend
from gpuclust.backends.protocol.metric import SQEUCLIDEAN, Core, Finish, Metric
from gpuclust.quality.partition import Partition, cluster_means, cluster_totals, distances_to_means, wide_blocks


class Source(NamedTuple):
    """`place` brings the rows with given numbers to the backend, which has room for twice `height` of them, or all."""

    backend: Backend
    place: Callable[[Array], Array]
    height: int


def distances_to_clusters(
    source: Source, partition: Partition, metric: Metric, dtype: DTypeLike
) -> tuple[Array, Array, Array]:
    """Return the clustered rows, each one's sum of distances to its own cluster, and its least mean to another."""
    if metric.core == Core.SQUARED and metric.finish == Finish.DIVIDE:
        return _from_means(source, partition)
    return _from_pairs(source, partition, metric, dtype)


class _Group(NamedTuple):
    """Some whole clusters, or a piece of one, among rows that are sorted by cluster."""

    part: slice
    starts: Array  # Of its clusters, within it, and then its length.
    cluster: int  # The first.
    share: float  # Of that cluster's rows.
    closes: bool  # Whether it holds the last of them.


def _groups(sizes: Array, height: int) -> Iterator[_Group]:
    starts, begin = np.append(0, np.cumsum(sizes)), 0
    while begin < starts[-1]:
        first, last = np.searchsorted(starts, [begin, begin + height], "right") - 1
        if sizes[first] > height:
            bounds = np.array([begin, min(begin + height, starts[first + 1])])
        else:
            bounds = starts[first : last + 1]
        end, share = int(bounds[-1]), (bounds[1] - begin) / sizes[first]
        yield _Group(slice(begin, end), (bounds - begin).astype(np.int32), first, share, end >= starts[first + 1])
        begin = end


def _from_pairs(source: Source, partition: Partition, metric: Metric, dtype: DTypeLike) -> tuple[Array, Array, Array]:
    backend, order, groups = source.backend, partition.order(), list(_groups(partition.sizes, source.height))

    def least_means(x: Array, group: _Group) -> Array:
        y = source.place(order[group.part])
        x, y = (x, y) if x.dtype == y.dtype else (backend.asarray(rows, np.float64) for rows in (x, y))
        return backend.pairwise.nearest_cluster_distances(x, y, group.starts, metric, dtype)

    def scores(mine: _Group) -> tuple[Array, Array]:
        x, mean = source.place(order[mine.part]), 0.0
        own, nearest = backend.pairwise.cluster_distances(x, mine.starts, metric, dtype)
        for other in (group for group in groups if group is not mine):
            if other.cluster == mine.cluster:
                own += least_means(x, other) * int(other.starts[-1])
                continue
            mean += least_means(x, other) * other.share
            if other.closes:
                nearest, mean = backend.xp.minimum(nearest, mean), 0.0
        return to_host(own), to_host(nearest)

    own, nearest = map(np.concatenate, zip(*map(scores, groups), strict=True))
    return order, own, nearest


def _from_means(source: Source, partition: Partition) -> tuple[Array, Array, Array]:
    """A row's mean squared distance to a cluster is that to the cluster's mean, plus the cluster's variance."""
    backend, xp, k = source.backend, source.backend.xp, len(partition.sizes)
    rows, sizes = np.flatnonzero(partition.codes >= 0), backend.asarray(partition.sizes[:, None])
    own, nearest, starts = np.empty(len(rows)), np.empty(len(rows)), range(0, len(rows), source.height)

    @lru_cache(1)  # So rows that fit are placed once.
    def portion(start: int) -> tuple[Array, Array]:
        some = rows[start : start + source.height]
        return source.place(some), backend.asarray(partition.codes[some])

    means: Array = 0.0
    seen, variances = np.zeros(k), xp.zeros((k, 1))
    for start in starts:  # A running mean, which keeps the value of equal rows to the last digit.
        counts = np.bincount(partition.codes[rows[start : start + source.height]], minlength=k)
        seen += counts
        shares = backend.asarray(counts / np.maximum(seen, 1))[:, None]
        means = means + (cluster_means(backend, *portion(start), k) - means) * shares
    for start in starts:
        x, codes = portion(start)
        squares = distances_to_means(backend, x, codes, means, SQEUCLIDEAN)
        variances += cluster_totals(backend, squares, codes, k) / sizes
        own[start : start + len(x)] = to_host(squares[:, 0])
    for start in starts:
        x, codes = portion(start)
        least = xp.empty(len(x))
        for block, wide in wide_blocks(backend, x, k):
            squares = backend.pairwise.matrix(means, wide, SQEUCLIDEAN, np.float64)
            squares += variances
            squares[codes[block], xp.arange(len(wide))] = np.inf
            least[block] = squares.min(axis=0)
        nearest[start : start + len(x)] = to_host(least)
    codes = partition.codes[rows]
    return rows, (own + to_host(variances)[codes, 0]) * partition.sizes[codes], nearest
