"""The agglomeration loop, which picks the pairs to merge under every method but single linkage.

`_merge_all` has two ways to pick them:

- A *round of reciprocal nearest neighbours* (RNN) merges all pairs of clusters that are each other's nearest: see
  `_reciprocal_pairs`. Under a reducible method, such as Ward's, these pairs would merge sooner or later anyway.
- Müllner's *generic algorithm* (2011) merges the closest pair, one at a time. It serves centroid and median linkage,
  the last few hundred clusters, and data such as chains, which have few reciprocal pairs.

The backend finds the nearest neighbours. These files have the same names in `backends/numpy/linkage/`,
`backends/cuda/linkage/` and `kernels/linkage/`:

- `centroid_nn`: Ward's dissimilarity between centres, and the search for each cluster's nearest;
- `lance_williams`: the same from a stored matrix, for few rows and for the methods that have no centres;
- `generic_linkage`: the generic algorithm, over either.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gpuclust import tuning
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.backend import Backend
from gpuclust.backends.protocol.linkage import Clusters, Merges, Method
from gpuclust.backends.protocol.metric import SQEUCLIDEAN
from gpuclust.neighbors.edge_order import by_height
from gpuclust.neighbors.index import IndexedRows
from gpuclust.progress import Report

_SMALL_MATRIX_ROWS = 4096  # Their matrix takes 128 MiB.


class Edges(NamedTuple):
    """A hierarchy on the host: merge i joins the clusters that hold rows `a[i]` and `b[i]`."""

    a: Array
    b: Array
    heights: Array


def matrix_pays(n: int, d: int) -> bool:
    """Tell whether a matrix is quicker than centres, and either small or no larger than they are."""
    most_rows = min(
        tuning.LINKAGE_MATRIX_BASE_ROWS + tuning.LINKAGE_MATRIX_EXTRA_ROWS_PER_FEATURE * d,
        tuning.LINKAGE_MATRIX_MOST_ROWS_PER_FEATURE * d,
    )
    is_quicker = n <= most_rows
    is_lean = n <= max(_SMALL_MATRIX_ROWS, d)
    return is_quicker and is_lean


def merge_matrix(backend: Backend, dissimilarities: Array, method: Method, report: Report) -> Edges:
    """Merge rows given the square matrix of their dissimilarities, which this overwrites."""
    clusters = backend.linkage.clusters_from_matrix(dissimilarities, method)
    rows = backend.xp.arange(len(dissimilarities))
    return _as_edges(backend, _merge_all(backend.xp, clusters, rows, method, report), method)


def merge_rows(backend: Backend, x: Array, method: Method, report: Report) -> Edges:
    """Merge placed rows by a method that has centres, in linear memory."""
    xp = backend.xp
    indexed = IndexedRows.of(backend, x, SQEUCLIDEAN)
    rows = indexed.rows
    sizes = xp.ones(len(rows))
    history = []
    if indexed.copies is not None:  # Equal rows merge first, at height zero.
        firsts, copies = indexed.merged()
        history.append(Merges(firsts, copies, xp.zeros(len(copies))))
        sizes = indexed.copies.astype(np.float64)
    del indexed  # Its copy of the rows makes way for the centres.
    if len(rows) > 1:
        clusters = backend.linkage.clusters_from_rows(x, rows, sizes, method)
        del x  # Placing may have copied it.
        history += _merge_all(xp, clusters, rows, method, report)
    return _as_edges(backend, history, method)


def _merge_all(xp: Any, clusters: Clusters, rows: Array, method: Method, report: Report) -> list[Merges]:
    """Merge until one cluster is left. `rows` names each cluster by one of its rows, and so does the result."""
    n = len(rows)
    history = []
    while True:
        merges = _merge_some(xp, clusters, len(rows), method)
        history.append(Merges(rows[merges.kept], rows[merges.gone], merges.dissimilarities))
        if len(merges.gone) == len(rows) - 1:
            return history

        survives = xp.ones(len(rows), np.bool_)
        survives[merges.gone] = False
        survivors = clusters.compact(xp.flatnonzero(survives).astype(np.int32))
        rows = rows.take(survivors)
        report("Merging", n - len(rows), n - 1)


def _merge_some(xp: Any, clusters: Clusters, n_clusters: int, method: Method) -> Merges:
    if n_clusters <= tuning.LINKAGE_MOST_CLUSTERS_WITHOUT_ROUNDS:
        return clusters.merge_closest(n_clusters - 1)
    if method.is_reducible:
        pairs = _reciprocal_pairs(xp, clusters)
        if clusters.try_merge_pairs(pairs):
            return pairs
    # The generic algorithm has to step over the clusters that are gone, so it stops halfway to drop them.
    return clusters.merge_closest(n_clusters // 2)


def _reciprocal_pairs(xp: Any, clusters: Clusters) -> Merges:
    """Return the pairs of clusters that are each other's nearest. The lower of each is kept."""
    nearest, dissimilarities = clusters.nearest_neighbors()
    own = xp.arange(len(nearest), dtype=np.int32)
    is_reciprocal = nearest[nearest] == own
    kept = xp.flatnonzero(is_reciprocal & (own < nearest)).astype(np.int32)
    return Merges(kept, nearest[kept], dissimilarities[kept])


def _as_edges(backend: Backend, history: list[Merges], method: Method) -> Edges:
    xp = backend.xp
    a = xp.concatenate([merges.kept for merges in history])
    b = xp.concatenate([merges.gone for merges in history])
    dissimilarities = xp.concatenate([merges.dissimilarities for merges in history])
    if method.is_reducible:  # Rounds merge out of turn. A stable sort keeps a union after its parts where they tie.
        order, dissimilarities = by_height(xp, dissimilarities)
        a, b = a.take(order), b.take(order)
    heights = xp.sqrt(dissimilarities) if method.has_centers else dissimilarities
    return Edges(backend.to_host(a), backend.to_host(b), backend.to_host(heights))
