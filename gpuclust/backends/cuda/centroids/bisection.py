"""The bisection family: the nearest-centre sweep, and one kernel for the sums."""

from __future__ import annotations

import numpy as np

from gpuclust.backends.cuda.pairwise.store import argmin
from gpuclust.backends.cuda.runtime.arguments import Rows
from gpuclust.backends.cuda.runtime.launch import Device, Kernel
from gpuclust.backends.cuda.runtime.probes import Probe
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.metric import SQEUCLIDEAN

SIDE_MOMENTS = Kernel("centroids/bisection.cu", "side_moments")

_THREADS = 256


class CudaSides:
    def __init__(self, device: Device, x: Array, pivot: Array) -> None:
        self._device, self._x, self._pivots = device, x, np.stack([pivot, pivot])

    @property
    def second(self) -> Array:
        return self._labels == 1

    def update(self, centers: Array) -> tuple[Array, int]:
        self._labels = argmin(self._device, self._x, self._device.xp.asarray(centers), SQEUCLIDEAN)
        return self.moments(self._pivots)[0][1], int(self._labels.sum())

    def moments(self, centers: Array) -> tuple[Array, Array]:
        device, xp, (n, d) = self._device, self._device.xp, self._x.shape
        columns = min(d, _THREADS)
        grid = device.blocks(n, 16 * (_THREADS // columns)), -(-d // columns)
        partial, centers = xp.empty((grid[0], 2, 2, d)), xp.asarray(centers.astype(np.float64))
        device.launch(SIDE_MOMENTS, grid, _THREADS, Rows.of(self._x), self._labels, centers, np.int32(columns), partial)
        sums, squares = partial.sum(axis=0).get()
        return sums, squares.sum(axis=1)


def sides(device: Device, x: Array, members: Array, pivot: Array, radius: float) -> CudaSides:
    return CudaSides(device, x if len(members) == len(x) else x.take(members, axis=0), pivot)


@SIDE_MOMENTS.probed_by
def _probe_side_moments(probe: Probe) -> None:
    x = probe.rows(100, 3)
    sides = CudaSides(probe.device, probe.upload(x), np.zeros(3))
    sides._labels = probe.upload(np.arange(100) % 2, np.int32)
    probe.expect("sums by side", sides.moments(np.zeros((2, 3)))[0], [x[::2].sum(axis=0), x[1::2].sum(axis=0)])
