"""The exact minimum spanning tree, by Borůvka's method: each group of rows joins its closest, until one is left.

Most rows never search. Each keeps its last answer, or a bound below it, and a list of its nearest rows; it searches
only if neither settles the matter and it could still beat the best edge of its group. Few rows take Prim's
method instead, in one call.
"""

from __future__ import annotations

import math

import numpy as np

from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.distances import Core, Metric
from gpuclust.backends.protocol.neighbors import Seekers, Targets
from gpuclust.data.indexed import IndexedRows, distances_of
from gpuclust.data.job import Job
from gpuclust.progress import Report, silent
from gpuclust.sequential.forest import join_groups

_MOST_PRIM_TERMS = 8e6  # Up to here, meeting every pair is quicker than setting up an index and Borůvka's rounds.


def spanning_tree(job: Job, x: Array, metric: Metric, report: Report = silent) -> tuple[Array, Array, Array]:
    """Return host arrays `(a, b, distances)`: the n − 1 edges between placed rows, shortest first."""
    n, d = x.shape
    if n * (n + 64) / 2 * (d + 3) * (100 if metric.core == Core.POWER else 1) <= _MOST_PRIM_TERMS:
        a, b, sums = map(job.backend.to_host, job.backend.linkage.span(x, metric))
    else:
        indexed = IndexedRows.of(job.backend, x, metric)
        a, b, sums = boruvka(indexed, indexed.nearest(list_length(d)), None, report)
    return sorted_edges(a, b, distances_of(np, sums, metric))


def list_length(n_features: int) -> int:
    """Return how many nearest rows are worth listing. Searches grow dearer with the features, and lists do not."""
    return min(5 + n_features, 16)


def sorted_edges(a: Array, b: Array, heights: Array) -> tuple[Array, Array, Array]:
    """Sort edges by height and then by their rows."""
    # Plain integers sort several times faster than `argsort` does, so a key is a height's leading bits and its place.
    shift = len(heights).bit_length()
    keys = abs(heights).view(np.int64) & -1 << shift | np.arange(len(heights))
    keys.sort()
    order, same = keys & (1 << shift) - 1, (keys[1:] ^ keys[:-1]) < 1 << shift
    a, b, heights = np.minimum(a, b).take(order), np.maximum(a, b).take(order), heights.take(order)
    if np.count_nonzero(same):
        tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
        order = tied[np.lexsort((a[tied].astype(np.int64) << 32 | b[tied], heights[tied]))]
        a[tied], b[tied], heights[tied] = a[order], b[order], heights[order]
    return a, b, heights


def boruvka(
    indexed: IndexedRows, lists: tuple[Array, Array], floors: Array | None, report: Report = silent
) -> tuple[Array, Array, Array]:
    """Return host arrays of the tree's rows and weights. An edge weighs the greatest of its sum and its ends' floors.

    `lists` come from `indexed.nearest`, and `floors` go by position.
    """
    backend, index, n = indexed.backend, indexed.index, len(indexed)
    xp, to_host = backend.xp, backend.to_host
    groups, sizes = indexed.everyone, np.ones(n, np.int32)
    found, weights, own_floors = xp.full(n, -1, np.int32), xp.zeros(n), xp.zeros(n) if floors is None else floors
    firsts, copies = indexed.merged()  # No edge of such a row weighs less than its floor.
    edges = [(firsts, copies, indexed.by_row(own_floors).take(copies) if len(copies) else weights[:0])]
    while len(sizes) > 1:
        report("Spanning tree", int(math.log2(n / len(sizes))), n.bit_length())
        targets, limits = Targets(index.order, groups, floors), xp.full(len(sizes), np.inf)
        limits[int(sizes.argmax())] = -1  # The largest group rests: it has the most rows, and the others will reach it.
        index.recall(lists, targets, found, weights, limits)

        rows = index.hopeful(groups, found, weights, limits, answered=False)
        if len(rows):
            seekers = Seekers(index.x, rows, groups.take(rows), own_floors.take(rows), limits)
            found[rows], weights[rows] = index.closest(seekers, targets)
        rows = index.hopeful(groups, found, weights, limits, answered=True)

        own, other = groups.take(rows), groups.take(found.take(rows))
        chosen, numbers, sizes = join_groups(sizes, to_host(own), to_host(other))
        rows = rows.take(backend.asarray(chosen))
        edges.append((indexed.rows.take(rows), indexed.rows.take(found.take(rows)), weights.take(rows)))
        groups = backend.asarray(numbers).take(groups)
    a, b, sums = (to_host(xp.concatenate(column)) for column in zip(*edges, strict=True))
    return a, b, sums
