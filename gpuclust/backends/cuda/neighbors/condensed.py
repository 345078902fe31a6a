"""The step of Borůvka's method on given distances: one pass over the entries `values[starts[i] + j]` for i < j."""

from __future__ import annotations

import math

import numpy as np

from gpuclust.backends.cuda.runtime.arguments import REALS, real
from gpuclust.backends.cuda.runtime.launch import Device, Kernel, Probe
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.neighbors import WeightedEdges

NEAREST_IN_CONDENSED = Kernel("neighbors/condensed.cu", "nearest_in_condensed", REALS)

# As in condensed.cu.
_THREADS = 256
_ROWS_PER_BLOCK = 32


class CondensedEdges:
    """The `OutgoingEdges` of the upper triangle of a matrix."""

    def __init__(self, device: Device, values: Array, starts: Array) -> None:
        self._device = device
        self._values = values
        self._starts = starts

    def cheapest(self, components: Array, sizes: Array) -> WeightedEdges:
        xp = self._device.xp
        n = len(components)
        nearest = xp.empty(n, np.int32)
        weights = xp.empty(n)
        grid = math.ceil(n / _ROWS_PER_BLOCK)
        arguments = self._values, self._starts, components, np.int32(n), nearest, weights
        self._device.launch(NEAREST_IN_CONDENSED, grid, _THREADS, *arguments, variant=real(self._values))

        # CuPy's `minimum.at` rounds float64 to float32. Without a sign, floats are ordered as their bits are.
        bits = abs(weights).view(np.uint64)
        least = xp.full(len(sizes), np.inf).view(np.uint64)
        xp.minimum.at(least, components, bits)
        rows = xp.flatnonzero(bits == least.take(components)).astype(np.int32)
        return WeightedEdges(rows, nearest.take(rows), weights.take(rows))


@NEAREST_IN_CONDENSED.probed_by
def _probe(probe: Probe) -> None:
    n = 40
    sums = probe.sums(probe.rows(n), probe.rows(n))
    values = probe.upload(sums.ravel(), probe.dtype)
    starts = probe.upload(n * np.arange(n), np.int64)
    single_rows = probe.upload(np.arange(n), np.int32)
    edges = CondensedEdges(probe.device, values, starts).cheapest(single_rows, np.ones(n, np.int32))
    probe.expect("nearest rows", edges.weights, np.sort(sums)[:, 1])
