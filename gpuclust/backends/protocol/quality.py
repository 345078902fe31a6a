"""The reduction that sums distances by label."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from gpuclust.backends.protocol import Array
    from gpuclust.backends.protocol.distances import Metric


class Quality(Protocol):
    def cluster_distances(self, x: Array, starts: Array, metric: Metric, dtype: DTypeLike) -> tuple[Array, Array]:
        """Return each row's *sum* of distances to its own cluster, and its least *mean* distance to another.

        Cluster c is the rows from `starts[c]` to `starts[c + 1]`. That is an int32 array on the host, and no cluster
        is empty. The results are float64, and as accurate as distances returned in `dtype`. With no other cluster, the
        least mean is infinite.
        """

    def least_means(self, x: Array, y: Array, starts: Array, metric: Metric, dtype: DTypeLike) -> Array:
        """Return each row's least mean distance to a cluster of `y`, whose dtype is that of `x`. The rest is alike."""
