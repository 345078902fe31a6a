"""Fuzzy memberships of rows in given centres."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import DTypeLike

from gpuclust.backends.cuda.pairwise.dot_filter import FilterSource
from gpuclust.backends.cuda.pairwise.store import Layout, store_distances
from gpuclust.backends.cuda.pairwise.sweep import Sweep, is_wide
from gpuclust.backends.cuda.pairwise.tiles import SLIM, SQUARE
from gpuclust.backends.cuda.runtime.arguments import REALS, real
from gpuclust.backends.cuda.runtime.launch import Device, Kernel, Probe
from gpuclust.backends.cuda.soft.moments import THREADS, WARPS
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.metric import SQEUCLIDEAN

MEMBERSHIPS = Kernel("soft/memberships.cu", "memberships", SLIM + SQUARE)
MEMBERSHIPS_IN_PLACE = Kernel("soft/memberships.cu", "memberships_in_place", REALS)


def memberships(device: Device, x: Array, centers: Array, m: float, dtype: DTypeLike) -> Array:
    n = len(x)
    k = len(centers)
    exponent = np.float64(1 / (m - 1))
    out = device.xp.empty((n, k), dtype)
    if is_wide(centers) and out.itemsize >= x.itemsize:  # Narrower values could not hold the squares.
        squares = store_distances(device, x, centers, SQEUCLIDEAN, Layout.FULL, out)
        arguments = squares, np.int32(n), np.int32(k), exponent
        device.launch(MEMBERSHIPS_IN_PLACE, math.ceil(n / WARPS), THREADS, *arguments, variant=real(out))
    else:
        sweep = Sweep.plan(MEMBERSHIPS, FilterSource(device, x), centers, SQEUCLIDEAN, values=dtype)
        sweep.run(MEMBERSHIPS, exponent, out, np.bool_(out.dtype == np.float64))
    return out


@MEMBERSHIPS.probed_by
def _probe_memberships(probe: Probe) -> None:
    x = probe.rows(70, 20)
    centers = probe.rows(40, 20)
    found = memberships(probe.device, probe.upload(x), probe.upload(centers), 2.0, probe.dtype)
    affinities = 1 / probe.sums(x, centers)
    probe.expect("memberships", found, affinities / affinities.sum(axis=1, keepdims=True), 1e-4)
