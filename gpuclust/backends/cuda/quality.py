"""The quality family."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from gpuclust.backends.cuda.family import Family
from gpuclust.backends.cuda.launch import Kernel
from gpuclust.backends.cuda.packing import Source
from gpuclust.backends.cuda.probes import Probe
from gpuclust.backends.cuda.sweep import Sweep
from gpuclust.backends.cuda.tiles import DOUBLES, GENERAL, NARROW, SPLIT, SQUARE
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.distances import Metric

CLUSTER_DISTANCES = Kernel("quality.cu", "cluster_distances", NARROW + SQUARE + GENERAL + SPLIT + DOUBLES)


class CudaQuality(Family):
    def cluster_distances(self, x: Array, starts: Array, metric: Metric, dtype: DTypeLike) -> tuple[Array, Array]:
        own = self.xp.empty(len(x), np.float64)
        return own, self._sweep(x, x, starts, metric, dtype, own)

    def least_means(self, x: Array, y: Array, starts: Array, metric: Metric, dtype: DTypeLike) -> Array:
        return self._sweep(x, y, starts, metric, dtype, None)

    def _sweep(self, x: Array, y: Array, starts: Array, metric: Metric, dtype: DTypeLike, own: Array | None) -> Array:
        xp, k, nearest = self.xp, len(starts) - 1, self.xp.full(len(x), np.inf)
        y = y.astype(np.float32) if y.dtype == np.float16 else y
        sweep = Sweep.plan(CLUSTER_DISTANCES, Source(self.device, x), y, metric, values=dtype)
        depth = min(k, -(-self.device.full_grid * sweep.tile.rows // len(x)))
        sweep.run(CLUSTER_DISTANCES, xp.asarray(starts), np.int32(k), own, nearest, depth=depth)
        return nearest


@CLUSTER_DISTANCES.probed_by
def _probe_cluster_distances(probe: Probe) -> None:
    x, starts = probe.rows(50), np.array([0, 20, 50], np.int32)
    first, second = np.add.reduceat(probe.sums(x, x), starts[:-1])
    own, nearest = CudaQuality(probe.device).cluster_distances(probe.upload(x), starts, probe.metric, probe.dtype)
    probe.expect("sums within clusters", own, np.append(first[:20], second[20:]), 1e-5)
    probe.expect("means between clusters", nearest, np.append(second[:20] / 30, first[20:] / 20), 1e-5)
