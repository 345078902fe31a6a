"""The exact minimum spanning tree, by Borůvka's method (1926).

Each component takes its cheapest outgoing edge, until one is left. That takes about log₂ n iterations at most.
"""

from __future__ import annotations

import math

import numpy as np

from gpuclust import tuning
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.backend import Backend
from gpuclust.backends.protocol.metric import Metric
from gpuclust.backends.protocol.neighbors import OutgoingEdges, WeightedEdges
from gpuclust.execution.job import Job
from gpuclust.neighbors.edge_order import sorted_edges
from gpuclust.neighbors.index import IndexedRows, distances_of
from gpuclust.progress import Report, silent
from gpuclust.sequential.forest import join_components


def spanning_tree(
    job: Job, x: Array, metric: Metric, report: Report = silent, *, overwrite: bool = False
) -> tuple[Array, Array, Array]:
    """Return host arrays `(a, b, distances)`: the n − 1 edges between placed rows, shortest first.

    `overwrite` is as for `IndexedRows.of`.
    """
    backend = job.backend
    indexed = IndexedRows.of(backend, x, metric, overwrite=overwrite)
    a, b, sums = boruvka(indexed, indexed.nearest(knn_list_length(x.shape[1])), None, report)
    a, b, distances = sorted_edges(backend.xp, a, b, distances_of(backend.xp, sums, metric))
    return backend.to_host(a), backend.to_host(b), backend.to_host(distances)


def spanning_tree_of_distances(
    backend: Backend, values: Array, starts: Array, report: Report
) -> tuple[Array, Array, Array]:
    """Do as `spanning_tree` does, for the given distances `values[starts[i] + j]` between rows i < j."""
    edges = _connect(backend, backend.neighbors.condensed_edges(values, starts), len(starts), report)
    return sorted_edges(np, *map(backend.to_host, edges))


def knn_list_length(n_features: int) -> int:
    """Return how many nearest rows are worth listing for `boruvka`."""
    return min(tuning.BORUVKA_LIST_LENGTH + n_features, tuning.BORUVKA_MOST_LIST_LENGTH)


def boruvka(
    indexed: IndexedRows, lists: tuple[Array, Array], core_distances: Array | None, report: Report = silent
) -> WeightedEdges:
    """Return the tree's edges, between rows. An edge weighs the greatest of its sum and its ends' core distances.

    `lists` come from `indexed.nearest`, and `core_distances` go by position.
    """
    backend = indexed.backend
    xp = backend.xp
    tree = _connect(backend, indexed.index.outgoing_edges(lists, core_distances), len(indexed), report)
    tree = WeightedEdges(indexed.rows.take(tree.sources), indexed.rows.take(tree.targets), tree.weights)
    if indexed.copies is None:
        return tree

    # A copy is joined to the row that stands for it, since none of its edges weighs less than its core distance.
    originals, copies = indexed.merged()
    weights = xp.zeros(len(copies)) if core_distances is None else indexed.by_row(core_distances).take(copies)
    return _concatenate(backend, [WeightedEdges(originals, copies, weights), tree])


def _connect(backend: Backend, outgoing: OutgoingEdges, n: int, report: Report) -> WeightedEdges:
    """Borůvka's loop: join n single rows into one component."""
    xp = backend.xp
    components = xp.arange(n, dtype=np.int32)
    sizes = np.ones(n, np.int32)
    tree = [WeightedEdges(xp.empty(0, np.int32), xp.empty(0, np.int32), xp.empty(0))]
    while len(sizes) > 1:
        report("Spanning tree", int(math.log2(n / len(sizes))), n.bit_length())
        edges = outgoing.cheapest(components, sizes)
        sources = backend.to_host(components.take(edges.sources))
        targets = backend.to_host(components.take(edges.targets))
        chosen, new_numbers, sizes = join_components(sizes, sources, targets)
        chosen = backend.asarray(chosen)
        tree.append(WeightedEdges(*(column.take(chosen) for column in edges)))
        components = backend.asarray(new_numbers).take(components)
    return _concatenate(backend, tree)


def _concatenate(backend: Backend, parts: list[WeightedEdges]) -> WeightedEdges:
    return WeightedEdges(*(backend.xp.concatenate(column) for column in zip(*parts, strict=True)))
