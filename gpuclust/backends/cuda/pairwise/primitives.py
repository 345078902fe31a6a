"""What this backend offers as `protocol.pairwise`."""

from gpuclust.backends.cuda.pairwise.argmin import argmin
from gpuclust.backends.cuda.pairwise.cluster_sums import cluster_distances, nearest_cluster_distances
from gpuclust.backends.cuda.pairwise.store import condensed, matrix, normalize, paired

__all__ = ["argmin", "cluster_distances", "condensed", "matrix", "nearest_cluster_distances", "normalize", "paired"]
