"""Agglomeration: rounds of reciprocal nearest pairs where they pay, and runs of single merges where they do not."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.protocol import Array, Backend
from gpuclust.backends.protocol.distances import SQEUCLIDEAN
from gpuclust.backends.protocol.linkage import Centers, Clusters, Merges, Method
from gpuclust.data.indexed import IndexedRows
from gpuclust.hierarchy.spanning import sorted_edges
from gpuclust.progress import Report
from gpuclust.sequential.forest import join_groups

_MOST_ARRANGED_FEATURES = 64  # With more, a fresh order gains too little on the first one.
_BLOCK_VALUES, _MOST_BLOCKS = 2**17, 16  # Centres are changed in place, a part at a time, to save a copy of them.
_ONE_RUN = 400  # So few clusters are merged sooner in one run than rounds can be set up.


class Edges(NamedTuple):
    """A hierarchy on the host: merge i joins the clusters that hold rows `a[i]` and `b[i]`."""

    a: Array
    b: Array
    heights: Array


def merge_rows(backend: Backend, x: Array, method: Method, report: Report) -> Edges:
    """Merge placed rows by a method that has centres, in linear memory."""
    xp = backend.xp
    indexed = IndexedRows.of(backend, x, SQEUCLIDEAN)
    rows, anchors, sizes, merges = indexed.rows, backend.asarray(indexed.index.x, np.float64), xp.ones(len(indexed)), []
    if indexed.copies is not None:  # Equal rows merge first, at no cost.
        (firsts, copies), sizes = indexed.merged(), indexed.copies.astype(np.float64)
        merges.append(Merges(firsts, copies, xp.zeros(len(copies))))
    del indexed  # The anchors are its rows, or take the place of narrower ones.
    if len(rows) > 1:
        clusters = _Points(backend, Centers(anchors, xp.zeros(anchors.shape), sizes, int(method)))
        merges += _merge_all(xp, clusters, rows, method, report)
    return _edges(backend, merges, method)


def merge_matrix(backend: Backend, costs: Array, method: Method, report: Report) -> Edges:
    """Merge rows given the square matrix of their costs, which this overwrites."""
    xp, clusters = backend.xp, backend.linkage.stored(costs, method)
    return _edges(backend, _merge_all(xp, clusters, xp.arange(len(costs)), method, report), method)


def span_matrix(backend: Backend, values: Array, starts: Array, report: Report) -> Edges:
    """Find the single linkage of given distances by Borůvka's method, which only reads them, log n times at most."""
    n, edges = len(starts), []
    groups, sizes = np.arange(n, dtype=np.int32), np.ones(n, np.int32)
    while len(sizes) > 1:
        report("Spanning tree", int(math.log2(n / len(sizes))), n.bit_length())
        nearest, lengths = map(
            backend.to_host, backend.linkage.nearest_outside(values, starts, backend.asarray(groups))
        )
        rows = np.argsort(lengths, kind="stable")
        chosen, numbers, sizes = join_groups(sizes, groups[rows], groups[nearest[rows]])
        rows, groups = rows[chosen], numbers[groups]
        edges.append((rows, nearest[rows], lengths[rows]))
    return Edges(*sorted_edges(*map(np.concatenate, zip(*edges, strict=True))))


def _merge_all(xp: Any, clusters: Clusters, rows: Array, method: Method, report: Report) -> list[Merges]:
    """`rows` names each cluster by one of its rows, and so does the result."""
    n, history = len(rows), []
    while True:
        m = len(rows)
        pairs = _reciprocal_pairs(xp, clusters) if method.is_reducible and m > _ONE_RUN else None
        if pairs is not None and clusters.round_pays(len(pairs.kept)):
            clusters.merge_round(merges := pairs)
        else:  # A run steps over the clusters that are gone, so it stops to drop them.
            merges = clusters.merge_run(m // 2 if m > _ONE_RUN else m - 1)
        history.append(Merges(rows[merges.kept], rows[merges.gone], merges.costs))
        if len(merges.gone) == m - 1:
            return history
        alive = xp.ones(m, np.bool_)
        alive[merges.gone] = False
        rows = rows.take(clusters.keep(xp.flatnonzero(alive).astype(np.int32)))
        report("Merging", n - len(rows), n - 1)


def _reciprocal_pairs(xp: Any, clusters: Clusters) -> Merges:
    nearest, numbers = clusters.nearest, xp.arange(len(clusters.nearest), dtype=np.int32)
    kept = xp.flatnonzero((nearest[nearest] == numbers) & (numbers < nearest)).astype(np.int32)
    return Merges(kept, nearest[kept], clusters.costs[kept])


def _edges(backend: Backend, history: list[Merges], method: Method) -> Edges:
    xp = backend.xp
    a, b, costs = (xp.concatenate(parts) for parts in zip(*history, strict=True))
    if method.is_reducible:  # Rounds merge out of turn. Stability keeps a union after its parts where costs tie.
        order = xp.argsort(costs, kind="stable")
        a, b, costs = a[order], b[order], costs[order]
    return Edges(*map(backend.to_host, (a, b, xp.sqrt(costs) if method.has_centers else costs)))


class _Points:
    """`Clusters` that are known by their centres."""

    def __init__(self, backend: Backend, centers: Centers) -> None:
        self._xp, self._linkage, self._arrange = backend.xp, backend.linkage, backend.neighbors.arrange
        self._centers = centers
        everyone = backend.xp.arange(len(centers.sizes), dtype=np.int32)
        self.nearest, self.costs = self._linkage.nearest_centers(centers, everyone)

    def round_pays(self, n_pairs: int) -> bool:
        return self._linkage.center_round_pays(self._centers, n_pairs)

    def merge_round(self, merges: Merges) -> None:
        anchors, offsets, sizes, _ = self._centers
        for kept, gone in zip(self._blocks(merges.kept), self._blocks(merges.gone), strict=True):
            sizes[kept] += sizes[gone]
            ours, theirs = ((anchors.take(rows, axis=0), offsets.take(rows, axis=0)) for rows in (kept, gone))
            gaps = (theirs[0] - ours[0]) + (theirs[1] - ours[1])
            self._move(kept, ours[0], ours[1] + gaps * (sizes[gone] / sizes[kept])[:, None])
        # No union is nearer than its parts were, so a cluster whose nearest did not merge still has the right one.
        merged = self._xp.zeros(len(sizes), np.bool_)
        merged[merges.kept] = merged[merges.gone] = True
        self._stale = merged[self.nearest]

    def merge_run(self, count: int) -> Merges:
        self._stale, centers = self._xp.ones(len(self.nearest), np.bool_), self._centers
        merges = self._linkage.merge_centers(centers, self.nearest, self.costs, count)
        for kept in self._blocks(merges.kept):
            self._move(kept, centers.anchors.take(kept, axis=0), centers.offsets.take(kept, axis=0))
        return merges

    def keep(self, survivors: Array) -> Array:
        xp, (anchors, offsets, sizes, method) = self._xp, self._centers
        anchors = _to_front(anchors, survivors)
        if anchors.shape[1] <= _MOST_ARRANGED_FEATURES:
            order = self._arrange(anchors)
            anchors, survivors = _to_front(anchors, order), survivors.take(order)
        self._centers = Centers(anchors, _to_front(offsets, survivors), sizes.take(survivors), method)
        numbers = xp.zeros(len(sizes), np.int32)
        numbers[survivors] = xp.arange(len(survivors), dtype=np.int32)
        self.nearest, self.costs = numbers[self.nearest[survivors]], self.costs[survivors]
        stale = xp.flatnonzero(self._stale[survivors]).astype(np.int32)
        self.nearest[stale], self.costs[stale] = self._linkage.nearest_centers(self._centers, stale)
        return survivors

    def _move(self, rows: Array, anchors: Array, offsets: Array) -> None:
        """Set centres to `anchors + offsets`, as the rounded sum and exactly what that leaves out (Knuth's two-sum)."""
        self._centers.anchors[rows] = rounded = anchors + offsets
        taken = rounded - anchors
        self._centers.offsets[rows] = (anchors - (rounded - taken)) + (offsets - taken)

    def _blocks(self, rows: Array) -> list[Array]:
        step = max(1 + _BLOCK_VALUES // self._centers.anchors.shape[1], len(rows) // _MOST_BLOCKS)
        return [rows[start : start + step] for start in range(0, len(rows), step)]


def _to_front(array: Array, rows: Array) -> Array:
    """Return `array[rows]`, written over the start of the array. A strip of columns is a cache line or more."""
    step = max(8, _BLOCK_VALUES // len(array), array.shape[1] // _MOST_BLOCKS)
    for start in range(0, array.shape[1], step):
        strip = array[:, start : start + step]
        strip[: len(rows)] = strip.take(rows, axis=0)
    return array[: len(rows)]
