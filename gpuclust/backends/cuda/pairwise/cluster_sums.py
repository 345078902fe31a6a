"""Distances summed by cluster, for the silhouette."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import DTypeLike

from gpuclust.backends.cuda.pairwise.dot_filter import FilterSource
from gpuclust.backends.cuda.pairwise.sweep import Sweep
from gpuclust.backends.cuda.pairwise.tiles import DOUBLES, GENERAL, NARROW, SPLIT, SQUARE
from gpuclust.backends.cuda.runtime.launch import Device, Kernel, Probe
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.metric import Metric

CLUSTER_DISTANCES = Kernel("pairwise/cluster_sums.cu", "cluster_distances", NARROW + SQUARE + GENERAL + SPLIT + DOUBLES)


def cluster_distances(device: Device, x: Array, starts: Array, metric: Metric, dtype: DTypeLike) -> tuple[Array, Array]:
    own = device.xp.empty(len(x), np.float64)
    return own, _sweep(device, x, x, starts, metric, dtype, own)


def nearest_cluster_distances(
    device: Device, x: Array, y: Array, starts: Array, metric: Metric, dtype: DTypeLike
) -> Array:
    return _sweep(device, x, y, starts, metric, dtype, None)


def _sweep(
    device: Device, x: Array, y: Array, starts: Array, metric: Metric, dtype: DTypeLike, own: Array | None
) -> Array:
    """Return each row's least mean distance to another cluster, and fill `own` if there is one."""
    xp = device.xp
    k = len(starts) - 1
    nearest = xp.full(len(x), np.inf)
    y = y.astype(np.float32) if y.dtype == np.float16 else y
    sweep = Sweep.plan(CLUSTER_DISTANCES, FilterSource(device, x), y, metric, values=dtype)
    depth = min(k, math.ceil(device.full_grid * sweep.tile.rows / len(x)))  # Few rows share out the clusters too.
    sweep.run(CLUSTER_DISTANCES, xp.asarray(starts), np.int32(k), own, nearest, depth=depth)
    return nearest


@CLUSTER_DISTANCES.probed_by
def _probe_cluster_distances(probe: Probe) -> None:
    x = probe.rows(50)
    starts = np.array([0, 20, 50], np.int32)
    first, second = np.add.reduceat(probe.sums(x, x), starts[:-1])
    own, nearest = cluster_distances(probe.device, probe.upload(x), starts, probe.metric, probe.dtype)
    probe.expect("sums within clusters", own, np.append(first[:20], second[20:]), 1e-5)
    probe.expect("means between clusters", nearest, np.append(second[:20] / 30, first[20:] / 20), 1e-5)
