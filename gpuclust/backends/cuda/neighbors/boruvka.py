"""The step of Borůvka's method on an index: the cheapest edges out of each component.

Most rows never search. Each keeps its nearest row in another component or, failing that, a lower bound on its weight,
which only rises as components merge. A row searches only if neither that nor its kNN list gives the answer, and it
could still beat the best edge of its component.
"""

from __future__ import annotations

import math

import numpy as np

from gpuclust.backends.cuda.neighbors.searches import CandidateArrays, QueryArrays
from gpuclust.backends.cuda.runtime.launch import Device, Kernel
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.neighbors import Candidates, Index, Queries, WeightedEdges

UPDATE_CACHE = Kernel("neighbors/boruvka.cu", "update_cache")

_THREADS = 256


class CachedEdges:
    """The `OutgoingEdges` of an index."""

    def __init__(self, device: Device, index: Index, lists: tuple[Array, Array], core_distances: Array | None) -> None:
        self._device = device
        self._index = index
        self._lists = lists
        self._core_distances = core_distances
        self._nearest = device.xp.full(len(index.order), -1, np.int32)  # At −1, the weight is a lower bound.
        self._weights = device.xp.zeros(len(index.order))

    def cheapest(self, components: Array, sizes: Array) -> WeightedEdges:
        xp = self._device.xp
        nearest, weights = self._nearest, self._weights
        candidates = Candidates(self._index.order, components, self._core_distances)
        bounds = xp.full(len(sizes), np.inf)
        bounds[int(sizes.argmax())] = -1  # No edge is within this, so the largest component does not search.
        self._update_cache(candidates, bounds)

        rows = xp.flatnonzero((nearest < 0) & (weights <= bounds.take(components))).astype(np.int32)
        if len(rows):
            core_distances = xp.zeros(len(rows)) if self._core_distances is None else self._core_distances.take(rows)
            queries = Queries(self._index.x, rows, components.take(rows), core_distances, bounds)
            nearest[rows], weights[rows] = self._index.nearest_other_component(queries, candidates)

        rows = xp.flatnonzero((nearest >= 0) & (weights <= bounds.take(components))).astype(np.int32)
        return WeightedEdges(rows, nearest.take(rows), weights.take(rows))

    def _update_cache(self, candidates: Candidates, bounds: Array) -> None:
        neighbors, sums = self._lists
        n, k = neighbors.shape
        queries = QueryArrays(candidates.components, candidates.core_distances, bounds, self._nearest, self._weights)
        arguments = np.int32(n), np.int32(k), neighbors, sums, CandidateArrays(*candidates), queries
        self._device.launch(UPDATE_CACHE, math.ceil(n / _THREADS), _THREADS, *arguments)
