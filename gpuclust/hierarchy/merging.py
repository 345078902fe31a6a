"""Agglomeration: rounds of reciprocal nearest pairs where they pay, and runs of single merges where they do not."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.backend import Backend
from gpuclust.backends.protocol.linkage import Centers, Clusters, Merges, Method
from gpuclust.backends.protocol.metric import SQEUCLIDEAN
from gpuclust.neighbors.edge_order import by_height
from gpuclust.neighbors.index import IndexedRows
from gpuclust.progress import Report

_MOST_ARRANGED_FEATURES = 64  # With more, a fresh order gains too little on the first one.
_BLOCK_VALUES, _MOST_BLOCKS = 2**17, 16  # Centres are changed in place, a part at a time, to save a copy of them.
_ONE_RUN = 400  # So few clusters are merged sooner in one run than rounds can be set up.
_QUICKER_ROWS_PER_FEATURE = 128  # Up to here, a matrix takes less time than centres do.

_SCRATCH_ROWS = 4096  # Their matrix takes 128 MiB.


class Edges(NamedTuple):
    """A hierarchy on the host: merge i joins the clusters that hold rows `a[i]` and `b[i]`."""

    a: Array
    b: Array
    heights: Array


def matrix_pays(n: int, d: int) -> bool:
    """Tell whether a matrix is quicker than centres, and either small or no larger than they are."""
    return n <= min(_QUICKER_ROWS_PER_FEATURE * d, max(_SCRATCH_ROWS, d))


def merge_rows(backend: Backend, x: Array, method: Method, report: Report) -> Edges:
    """Merge placed rows by a method that has centres, in linear memory."""
    xp = backend.xp
    indexed = IndexedRows.of(backend, x, SQEUCLIDEAN)
    rows, sizes, merges = indexed.rows, xp.ones(len(indexed)), []
    if indexed.copies is not None:  # Equal rows merge first, at no cost.
        (firsts, copies), sizes = indexed.merged(), indexed.copies.astype(np.float64)
        merges.append(Merges(firsts, copies, xp.zeros(len(copies))))
    del indexed  # Its copy of the rows makes way for the centres.
    m, points = len(rows), xp.zeros((len(rows) + 1, x.shape[1]))
    for block in _blocks(m, x.shape[1]):
        points[block] = x.take(rows[block], axis=0)
    del x  # Placing may have copied it.
    if m > 1:
        clusters = _Points(backend, Centers(points[:m], points, xp.full(m, m, np.int32), sizes, int(method)))
        merges += _merge_all(xp, clusters, rows, method, report)
    return _edges(backend, merges, method)


def merge_matrix(backend: Backend, costs: Array, method: Method, report: Report) -> Edges:
    """Merge rows given the square matrix of their costs, which this overwrites."""
    xp, clusters = backend.xp, backend.linkage.lance_williams(costs, method)
    return _edges(backend, _merge_all(xp, clusters, xp.arange(len(costs)), method, report), method)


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
        order, costs = by_height(xp, costs)
        a, b = a.take(order), b.take(order)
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
        sizes = self._centers.sizes
        for block in _blocks(len(merges.kept), self._centers.anchors.shape[1]):
            kept, gone = merges.kept[block], merges.gone[block]
            sizes[kept] += sizes[gone]
            ours, theirs = self._parts(kept), self._parts(gone)
            gaps = (theirs[0] - ours[0]) + (theirs[1] - ours[1])
            self._centers.slots[kept] = gone
            self._move(kept, ours[0], ours[1] + gaps * (sizes[gone] / sizes[kept])[:, None])
        # No union is nearer than its parts were, so a cluster whose nearest did not merge still has the right one.
        merged = self._xp.zeros(len(sizes), np.bool_)
        merged[merges.kept] = merged[merges.gone] = True
        self._stale = merged[self.nearest]

    def merge_run(self, count: int) -> Merges:
        xp, centers, (m, d) = self._xp, self._centers, self._centers.anchors.shape
        merges = self._linkage.merge_centers(centers, self.nearest, self.costs, count)
        self._stale, centers.slots[merges.gone] = xp.ones(m, np.bool_), m
        moved = xp.flatnonzero(centers.slots < m)
        for block in _blocks(len(moved), d):
            self._move(moved[block], *self._parts(moved[block]))
        return merges

    def keep(self, survivors: Array) -> Array:
        xp, (anchors, points, slots, sizes, method), left = self._xp, self._centers, len(survivors)
        slots, zero = slots.take(survivors), xp.full(1, len(anchors), np.int32)
        unions = xp.flatnonzero(slots != zero)
        points = _to_front(points, xp.concatenate([survivors, zero, slots.take(unions)]))
        anchors, slots = points[:left], xp.full(left, left, np.int32)
        slots[unions] = xp.arange(left + 1, len(points), dtype=np.int32)
        if anchors.shape[1] <= _MOST_ARRANGED_FEATURES:
            order = self._arrange(anchors)
            anchors, slots, survivors = _to_front(anchors, order), slots.take(order), survivors.take(order)
        self._centers = Centers(anchors, points, slots, sizes.take(survivors), method)
        numbers = xp.zeros(len(sizes), np.int32)
        numbers[survivors] = xp.arange(len(survivors), dtype=np.int32)
        self.nearest, self.costs = numbers[self.nearest[survivors]], self.costs[survivors]
        stale = xp.flatnonzero(self._stale[survivors]).astype(np.int32)
        self.nearest[stale], self.costs[stale] = self._linkage.nearest_centers(self._centers, stale)
        return survivors

    def _parts(self, rows: Array) -> tuple[Array, Array]:
        anchors, offsets, slots, _, _ = self._centers
        return anchors.take(rows, axis=0), offsets.take(slots.take(rows), axis=0)

    def _move(self, rows: Array, anchors: Array, offsets: Array) -> None:
        """Set centres to `anchors + offsets`, as the rounded sum and exactly what that leaves out (Knuth's two-sum)."""
        self._centers.anchors[rows] = rounded = anchors + offsets
        taken = rounded - anchors
        self._centers.offsets[self._centers.slots.take(rows)] = (anchors - (rounded - taken)) + (offsets - taken)


def _blocks(n_rows: int, n_features: int) -> list[slice]:
    step = max(1 + _BLOCK_VALUES // n_features, n_rows // _MOST_BLOCKS)
    return [slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]


def _to_front(array: Array, rows: Array) -> Array:
    """Return `array[rows]`, written over the start of the array. A strip of columns is a cache line or more."""
    step = max(8, _BLOCK_VALUES // len(array), array.shape[1] // _MOST_BLOCKS)
    for start in range(0, array.shape[1], step):
        strip = array[:, start : start + step]
        strip[: len(rows)] = strip.take(rows, axis=0)
    return array[: len(rows)]
