"""`Clusters` that are known by their centres: the bookkeeping, which is the same in NumPy and CuPy.

Each backend adds the searches, in its own `linkage/centroid_clusters.py`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from gpuclust import tuning
from gpuclust.backends.blocks import blocks
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.linkage import Merges, Method
from gpuclust.backends.reorder import reorder_in_place

# Centres are changed in place, a block at a time, to save a copy of them.
_BLOCK_VALUES = 2**17
_MOST_BLOCKS = 16


class ClusterCenters(NamedTuple):
    """m clusters as the float64 points `anchors[i] + offsets[offset_rows[i]]`.

    Anchors are subtracted first, so the gap between two clusters is as precise as their own extent allows, however far
    from the origin they lie. When a search starts, each anchor is its centre, rounded, and the search filters on those.

    Only unions need an offset: the others share `offsets[m]`, which is zero. A merge writes its offset in the row that
    is numbered as the cluster that goes. So the anchors may be `offsets[:m]`, and one copy of the rows holds both.
    """

    anchors: Array
    offsets: Array
    offset_rows: Array  # Int32, and at least m when a search starts.
    sizes: Array
    method: int


class CentroidClusters(ABC):
    def __init__(self, xp: Any, x: Array, rows: Array, sizes: Array, method: Method) -> None:
        m = len(rows)
        storage = xp.zeros((m + 1, x.shape[1]))
        for block in _row_blocks(m, x.shape[1]):
            storage[block] = x.take(rows[block], axis=0)
        self.centers = ClusterCenters(storage[:m], storage, xp.full(m, m, np.int32), sizes, int(method))
        self._xp = xp
        self._nearest = xp.empty(m, np.int32)
        self._dissimilarities = xp.empty(m)
        self._is_stale: Array | None = xp.ones(m, np.bool_)  # Which clusters must search again, or None if none must.

    @abstractmethod
    def search(self, queries: Array) -> tuple[Array, Array]:
        """Return `nearest_neighbors` for the clusters listed, which are int32 and rising."""

    @abstractmethod
    def _generic_linkage(self, nearest: Array, dissimilarities: Array, count: int) -> Merges:
        """Make `count` merges. This changes all of `centers` but the surviving anchors, and overwrites both arrays."""

    @abstractmethod
    def _least_pairs(self) -> float:
        """Return the fewest pairs that are merged sooner at once than one by one."""

    @abstractmethod
    def _arrange(self, points: Array) -> Array:
        """Do `Neighbors.arrange`."""

    def nearest_neighbors(self) -> tuple[Array, Array]:
        if self._is_stale is not None:
            stale = self._xp.flatnonzero(self._is_stale).astype(np.int32)
            self._nearest[stale], self._dissimilarities[stale] = self.search(stale)
            self._is_stale = None
        return self._nearest, self._dissimilarities

    def try_merge_pairs(self, pairs: Merges) -> bool:
        if len(pairs.kept) < self._least_pairs():
            return False
        m, d = self.centers.anchors.shape
        for block in _row_blocks(len(pairs.kept), d):
            self._merge_centers(pairs.kept[block], pairs.gone[block])
        # No union is nearer than its parts were, so a cluster whose nearest did not merge still has the right one.
        has_merged = self._xp.zeros(m, np.bool_)
        has_merged[pairs.kept] = True
        has_merged[pairs.gone] = True
        self._is_stale = has_merged[self._nearest]
        return True

    def merge_closest(self, count: int) -> Merges:
        nearest, dissimilarities = self.nearest_neighbors()
        merges = self._generic_linkage(nearest, dissimilarities, count)
        m, d = self.centers.anchors.shape
        self._is_stale = self._xp.ones(m, np.bool_)

        # The merges moved only the offsets. The next search needs each union's anchor at its centre.
        self.centers.offset_rows[merges.gone] = m
        moved = self._xp.flatnonzero(self.centers.offset_rows < m)
        for block in _row_blocks(len(moved), d):
            anchors, offsets = self._anchors_and_offsets(moved[block])
            self._set_centers(moved[block], anchors, offsets)
        return merges

    def compact(self, survivors: Array) -> Array:
        xp, old = self._xp, self.centers
        storage, offset_rows = self._compact_storage(survivors)
        anchors = storage[: len(survivors)]
        if anchors.shape[1] <= tuning.LINKAGE_MOST_FEATURES_TO_REARRANGE:
            order = self._arrange(anchors)
            anchors = reorder_in_place(anchors, order)
            offset_rows = offset_rows.take(order)
            survivors = survivors.take(order)
        self.centers = ClusterCenters(anchors, storage, offset_rows, old.sizes.take(survivors), old.method)

        new_numbers = xp.zeros(len(old.sizes), np.int32)
        new_numbers[survivors] = xp.arange(len(survivors), dtype=np.int32)
        self._nearest = new_numbers[self._nearest[survivors]]
        self._dissimilarities = self._dissimilarities[survivors]
        if self._is_stale is not None:
            self._is_stale = self._is_stale[survivors]
        return survivors

    def _compact_storage(self, survivors: Array) -> tuple[Array, Array]:
        """Keep the survivors' anchors, the row of zeros and the unions' offsets. Return those, and `offset_rows`."""
        xp, n_left = self._xp, len(survivors)
        zero_row = xp.full(1, len(self.centers.anchors), np.int32)
        old_offset_rows = self.centers.offset_rows.take(survivors)
        unions = xp.flatnonzero(old_offset_rows != zero_row)
        wanted = xp.concatenate([survivors, zero_row, old_offset_rows.take(unions)])
        storage = reorder_in_place(self.centers.offsets, wanted)

        offset_rows = xp.full(n_left, n_left, np.int32)
        offset_rows[unions] = xp.arange(n_left + 1, len(storage), dtype=np.int32)
        return storage, offset_rows

    def _merge_centers(self, kept: Array, gone: Array) -> None:
        """Move each kept centre to the mean of its pair."""
        sizes = self.centers.sizes
        sizes[kept] += sizes[gone]
        shares = sizes[gone] / sizes[kept]
        anchors, offsets = self._anchors_and_offsets(kept)
        gone_anchors, gone_offsets = self._anchors_and_offsets(gone)
        gaps = (gone_anchors - anchors) + (gone_offsets - offsets)
        self.centers.offset_rows[kept] = gone
        self._set_centers(kept, anchors, offsets + gaps * shares[:, None])

    def _anchors_and_offsets(self, clusters: Array) -> tuple[Array, Array]:
        centers = self.centers
        return centers.anchors.take(clusters, axis=0), centers.offsets.take(centers.offset_rows.take(clusters), axis=0)

    def _set_centers(self, clusters: Array, anchors: Array, offsets: Array) -> None:
        """Store `anchors + offsets` as the rounded sum and exactly what that leaves out (Knuth's two-sum)."""
        rounded = anchors + offsets
        added = rounded - anchors
        remainder = (anchors - (rounded - added)) + (offsets - added)
        self.centers.anchors[clusters] = rounded
        self.centers.offsets[self.centers.offset_rows.take(clusters)] = remainder


def _row_blocks(n_rows: int, n_features: int) -> list[slice]:
    return blocks(n_rows, max(1 + _BLOCK_VALUES // n_features, n_rows // _MOST_BLOCKS))
