"""Hierarchies under a connectivity graph. The backend measures the edges, and the host merges along them."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse import coo_array, csr_array, triu
from scipy.sparse.csgraph import connected_components
from sklearn.utils import check_array

from gpuclust.backends import to_host
from gpuclust.backends.blocks import blocks
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.linkage import Method
from gpuclust.backends.protocol.metric import Metric
from gpuclust.execution.job import Job
from gpuclust.hierarchy.merging import Edges
from gpuclust.inputs.arrays import result_dtype
from gpuclust.inputs.matrices import place_square
from gpuclust.inputs.metrics import resolve
from gpuclust.neighbors.edge_order import by_height
from gpuclust.sequential.constrained import merge_along
from gpuclust.sequential.forest import kruskal
from gpuclust.warn import warn

_BLOCK_VALUES = 2**21
_BYTES_PER_EDGE = 80


def agglomerate_along(
    connectivity: Any, x: Array, method: Method, name: str, parameters: dict[str, Any]
) -> tuple[Job, Edges, int]:
    """Build the hierarchy of rows that `read_rows` returned. Also return the number of components in the graph."""
    n = len(x)
    graph = _checked(connectivity, n)
    if name == "precomputed" and method.has_centers:
        raise ValueError(f"With connectivity, {method.name.lower()} linkage needs points, not precomputed distances.")
    job = Job(x, work=0)
    if name == "precomputed":
        x = place_square(job, x)
        metric = None
    else:
        space = resolve(job, name, parameters, x)
        x = space.place(job, x)[0]
        x = job.move(x, result_dtype(x))
        metric = space.metric

    a, b = graph.row, graph.col
    n_components, components = connected_components(graph, directed=False)
    if n_components > 1:
        what = f"Joining each pair of the graph's {n_components:,} components"
        job.require(_BYTES_PER_EDGE * n_components**2 / 2, what, "Give each row more neighbours.")
        message = f"the number of connected components of the connectivity matrix is {n_components} > 1."
        warn(f"{message} Each two of them are joined at their nearest rows.")
        a, b = np.concatenate([np.stack([a, b]), *_bridges(job, x, metric, components)], axis=1)

    if method.has_centers:
        merges = merge_along(a, b, lengths=np.empty(0), x=np.asarray(to_host(x), np.float64), method=method)
        edges = Edges(merges.kept, merges.gone, np.sqrt(merges.dissimilarities))
    elif method == Method.SINGLE:
        edges = _spanning_edges(a, b, _lengths(job, x, metric, a, b), n)
    else:
        merges = merge_along(a, b, lengths=_lengths(job, x, metric, a, b), x=np.empty((n, 0)), method=method)
        edges = Edges(merges.kept, merges.gone, merges.dissimilarities)
    return job, edges, n_components


def _checked(connectivity: Any, n: int) -> coo_array:
    """Return the graph with each edge once, from its lower row to its higher one."""
    matrix = check_array(to_host(connectivity), accept_sparse=["csr", "coo"], input_name="connectivity")
    if matrix.shape != (n, n):
        raise ValueError(f"connectivity has shape {matrix.shape}, but X has {n} rows.")
    pattern = csr_array(matrix, copy=True) != 0
    return triu(pattern + pattern.T, k=1, format="coo")


def _bridges(job: Job, x: Array, metric: Metric | None, components: Array) -> list[Array]:
    """Return the closest pair of rows between each two components, in arrays of shape (2, pairs)."""
    order = np.argsort(components, kind="stable")
    starts = np.append(0, np.cumsum(np.bincount(components)))
    bridges = []
    for c in range(1, len(starts) - 1):
        # Each row of the earlier components finds its nearest in component c.
        earlier = order[: starts[c]]
        members = order[starts[c] : starts[c + 1]]
        rows, columns = job.move(earlier), job.move(members)
        if metric is None:
            nearest = x[rows[:, None], columns].argmin(axis=1)
        else:
            nearest = job.backend.pairwise.argmin(x[rows], x[columns], metric)
        partners = members[to_host(nearest)]

        # Sorted by component and then by length, each component's shortest edge comes at its start.
        lengths = _lengths(job, x, metric, earlier, partners)
        closest = np.lexsort((lengths, components[earlier]))[starts[:c]]
        bridges.append(np.sort([earlier[closest], partners[closest]], axis=0))
    return bridges


def _lengths(job: Job, x: Array, metric: Metric | None, a: Array, b: Array) -> Array:
    a, b = job.move(a, np.int32), job.move(b, np.int32)
    if metric is None:
        return to_host(x[a, b].astype(np.float64))
    lengths = []
    for block in blocks(len(a), _BLOCK_VALUES // x.shape[1]):
        lengths.append(to_host(job.backend.pairwise.paired(x.take(a[block], axis=0), x, b[block], metric)))
    return np.concatenate(lengths)


def _spanning_edges(a: Array, b: Array, lengths: Array, n: int) -> Edges:
    order, lengths = by_height(np, lengths)
    a, b = a.take(order).astype(np.int32), b.take(order).astype(np.int32)
    chosen = kruskal(a, b, n)
    return Edges(a[chosen], b[chosen], lengths[chosen])
