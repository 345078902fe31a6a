"""`Clusters` that are known by their centres: the CPU's searches, plugged into the shared bookkeeping."""

from __future__ import annotations

import numpy as np

from gpuclust.backends.centroid_clusters import CentroidClusters
from gpuclust.backends.numpy import tuning
from gpuclust.backends.numpy.linkage.centroid_merge import merge_closest_centers
from gpuclust.backends.numpy.linkage.centroid_nn import nearest_clusters
from gpuclust.backends.numpy.neighbors.kdtree import arrange
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.linkage import Merges, Method


class NumpyCentroidClusters(CentroidClusters):
    def __init__(self, x: Array, rows: Array, sizes: Array, method: Method) -> None:
        super().__init__(np, x, rows, sizes, method)

    def search(self, queries: Array) -> tuple[Array, Array]:
        return nearest_clusters(self.centers, queries)

    def _generic_linkage(self, nearest: Array, dissimilarities: Array, count: int) -> Merges:
        return merge_closest_centers(self.centers, nearest, dissimilarities, count)

    def _least_pairs(self) -> float:
        m, d = self.centers.anchors.shape
        if d <= tuning.CENTER_LINKAGE_MOST_PRUNED_FEATURES:
            return m / tuning.CENTER_LINKAGE_NARROW_CLUSTERS_PER_PAIR
        return tuning.CENTER_LINKAGE_WIDE_LEAST_PAIRS + m / tuning.CENTER_LINKAGE_WIDE_CLUSTERS_PER_PAIR

    def _arrange(self, points: Array) -> Array:
        return arrange(points)
