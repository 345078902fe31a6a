"""The exact minimum spanning tree, by Borůvka's method: each group of rows joins its closest, until one is left.

Most rows never search. Each keeps its last answer, or a bound below it, and a list of its nearest rows; it searches
only if neither settles the matter and it could still beat the best edge of its group. Few rows take Prim's
method instead, in one call.
"""

from __future__ import annotations

import math

import numpy as np

from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.backend import Backend
from gpuclust.backends.protocol.metric import Core, Metric
from gpuclust.backends.protocol.neighbors import Candidates, Queries
from gpuclust.execution.job import Job
from gpuclust.neighbors.edge_order import sorted_edges
from gpuclust.neighbors.index import IndexedRows, distances_of
from gpuclust.progress import Report, silent
from gpuclust.sequential.forest import join_groups

_MOST_PRIM_TERMS = 8e6  # Up to here, meeting every pair is quicker than setting up an index and Borůvka's rounds.


def spanning_tree(
    job: Job, x: Array, metric: Metric, report: Report = silent, *, overwrite: bool = False
) -> tuple[Array, Array, Array]:
    """Return host arrays `(a, b, distances)`: the n − 1 edges between placed rows, shortest first.

    `overwrite` is as for `IndexedRows.of`.
    """
    backend, (n, d) = job.backend, x.shape
    if n * (n + 64) / 2 * (d + 3) * (100 if metric.core == Core.POWER else 1) <= _MOST_PRIM_TERMS:
        a, b, sums = backend.neighbors.span(x, metric)
    else:
        indexed = IndexedRows.of(backend, x, metric, overwrite=overwrite)
        a, b, sums = boruvka(indexed, indexed.nearest(list_length(d)), None, report)
    a, b, heights = map(backend.to_host, sorted_edges(backend.xp, a, b, distances_of(backend.xp, sums, metric)))
    return a, b, heights


def list_length(n_features: int) -> int:
    """Return how many nearest rows are worth listing. Searches grow dearer with the features, and lists do not."""
    return min(5 + n_features, 16)


def boruvka(
    indexed: IndexedRows, lists: tuple[Array, Array], floors: Array | None, report: Report = silent
) -> tuple[Array, Array, Array]:
    """Return the rows and weights of the tree's edges. An edge weighs the greatest of its sum and its ends' floors.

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
        targets, limits = Candidates(index.order, groups, floors), xp.full(len(sizes), np.inf)
        limits[int(sizes.argmax())] = -1  # The largest group rests: it has the most rows, and the others will reach it.
        index.recall(lists, targets, found, weights, limits)

        rows = index.hopeful(groups, found, weights, limits, answered=False)
        if len(rows):
            seekers = Queries(index.x, rows, groups.take(rows), own_floors.take(rows), limits)
            found[rows], weights[rows] = index.nearest_other_component(seekers, targets)
        rows = index.hopeful(groups, found, weights, limits, answered=True)

        own, other = groups.take(rows), groups.take(found.take(rows))
        chosen, numbers, sizes = join_groups(sizes, to_host(own), to_host(other))
        rows = rows.take(backend.asarray(chosen))
        edges.append((indexed.rows.take(rows), indexed.rows.take(found.take(rows)), weights.take(rows)))
        groups = backend.asarray(numbers).take(groups)
    a, b, sums = (xp.concatenate(column) for column in zip(*edges, strict=True))
    return a, b, sums


def span_matrix(backend: Backend, values: Array, starts: Array, report: Report) -> tuple[Array, Array, Array]:
    """Find the single linkage of given distances by Borůvka's method, which only reads them, log n times at most."""
    n, edges = len(starts), []
    groups, sizes = np.arange(n, dtype=np.int32), np.ones(n, np.int32)
    while len(sizes) > 1:
        report("Spanning tree", int(math.log2(n / len(sizes))), n.bit_length())
        nearest, lengths = map(
            backend.to_host, backend.neighbors.nearest_outside(values, starts, backend.asarray(groups))
        )
        rows = np.argsort(lengths, kind="stable")
        chosen, numbers, sizes = join_groups(sizes, groups[rows], groups[nearest[rows]])
        rows, groups = rows[chosen], numbers[groups]
        edges.append((rows, nearest[rows], lengths[rows]))
    return sorted_edges(np, *map(np.concatenate, zip(*edges, strict=True)))
