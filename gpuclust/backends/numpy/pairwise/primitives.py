"""What this backend offers as `protocol.pairwise`."""

from gpuclust.backends.numpy.pairwise.argmin import argmin
from gpuclust.backends.numpy.pairwise.cluster_sums import cluster_distances, nearest_cluster_distances
from gpuclust.backends.numpy.pairwise.normalize import normalize
from gpuclust.backends.numpy.pairwise.store import condensed, matrix, paired

__all__ = ["argmin", "cluster_distances", "condensed", "matrix", "nearest_cluster_distances", "normalize", "paired"]
