"""`Clusters` that are known by their centres: the GPU's searches, plugged into the shared bookkeeping."""

from __future__ import annotations

from gpuclust.backends.centroid_clusters import CentroidClusters
from gpuclust.backends.cuda import tuning
from gpuclust.backends.cuda.linkage.centroid_nn import merge_closest_centers, nearest_clusters
from gpuclust.backends.cuda.neighbors.index import arrange
from gpuclust.backends.cuda.runtime.launch import Device
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.linkage import Merges, Method


class CudaCentroidClusters(CentroidClusters):
    def __init__(self, device: Device, x: Array, rows: Array, sizes: Array, method: Method) -> None:
        super().__init__(device.xp, x, rows, sizes, method)
        self._device = device

    def search(self, queries: Array) -> tuple[Array, Array]:
        return nearest_clusters(self._device, self.centers, queries)

    def _generic_linkage(self, nearest: Array, dissimilarities: Array, count: int) -> Merges:
        return merge_closest_centers(self._device, self.centers, nearest, dissimilarities, count)

    def _least_pairs(self) -> float:
        m = len(self.centers.sizes)
        return tuning.CENTER_LINKAGE_LEAST_PAIRS + m / tuning.CENTER_LINKAGE_CLUSTERS_PER_PAIR

    def _arrange(self, points: Array) -> Array:
        return arrange(self._device, points)
