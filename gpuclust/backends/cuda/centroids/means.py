"""Moving centres to the means of their rows."""

from __future__ import annotations

import numpy as np

from gpuclust.backends.cuda.runtime.arguments import REALS, RowsView, real
from gpuclust.backends.cuda.runtime.launch import Device, Kernel, Probe
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.centroids import Means
from gpuclust.backends.protocol.fixed_point import FixedPoint

MEANS = Kernel("centroids/means.cu", "means", REALS)
MINIBATCH_UPDATE = Kernel("centroids/means.cu", "minibatch_update", REALS)

_WARP = 32
_THREADS = 256


def means(device: Device, sums: Array, fixed: FixedPoint, centers: Array) -> Means:
    k, d = centers.shape
    moved = device.xp.empty_like(centers)
    shifts = device.xp.empty(k, np.float64)
    layout = np.int32(fixed.limbs), np.int32(fixed.bits), np.float64(fixed.scale), np.float64(fixed.weight_scale)
    device.launch(MEANS, k, _WARP, sums, *layout, np.int32(d), centers, moved, shifts, variant=real(centers))
    shifts = shifts.get()
    return Means(moved, shift=float(shifts[shifts > 0].sum()), n_empty=int(np.count_nonzero(shifts < 0)))


def minibatch_update(
    device: Device, x: Array, weights: Array | None, labels: Array, centers: Array, counts: Array
) -> None:
    arguments = RowsView.of(x), weights, labels, centers, counts
    device.launch(MINIBATCH_UPDATE, len(centers), _THREADS, *arguments, variant=real(centers))


@MEANS.probed_by
def _probe_means(probe: Probe) -> None:
    fixed = FixedPoint(scale=1.0, weight_scale=1.0, bits=40, limbs=1)
    sums = probe.upload([[[6, -3, 3]], [[0, 0, 0]]], np.int64)
    centers = probe.upload(np.ones((2, 2)), probe.dtype)
    probe.expect("means", means(probe.device, sums, fixed, centers).centers, [[2, -1], [1, 1]])
