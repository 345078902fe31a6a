"""The sums family."""

from __future__ import annotations

import math

import numpy as np

from gpuclust.backends.cuda.arguments import Rows, Totals
from gpuclust.backends.cuda.family import Family
from gpuclust.backends.cuda.launch import Device, Kernel
from gpuclust.backends.cuda.probes import Probe
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.sums import Extent, FixedPoint

_BITS = {2: "unsigned short", 4: "unsigned", 8: "unsigned long long"}
EXTENT = Kernel("sums.cu", "extent", tuple(_BITS.values()))
MOMENTS = Kernel("sums.cu", "moments")
BY_LABEL = Kernel("sums.cu", "by_label")

_THREADS = 256
_LABEL_THREADS = 1024  # As in sums.cu.


def new_totals(device: Device, k: int, d: int, weights: Array | None, fixed: FixedPoint) -> Totals:
    """Return zeroed sums by label, as the kernels take them."""
    sums = device.xp.zeros((k, fixed.limbs, d + 1), np.int64)
    return Totals(sums, weights, fixed.scale, fixed.weight_scale, 2.0**fixed.bits, fixed.limbs)


def add_by_label(device: Device, rows: Rows, labels: Array, totals: Totals) -> None:
    size = rows.n * rows.features
    blocks = min(-(-size // (4 * _LABEL_THREADS)), device.multiprocessors)
    totals = totals.on_chip(min(device.shared_limit, 8 * size // max(blocks, 1)))  # No more cells than terms.
    device.launch(BY_LABEL, blocks, _LABEL_THREADS, rows, labels, totals, shared=totals.shared_bytes)


class CudaSums(Family):
    def extent(self, values: Array) -> Extent:
        size, found = values.itemsize, self.xp.zeros(2, np.uint64)
        bits, grid = values.reshape(-1).view(f"u{size}"), self.device.blocks(values.size, 8 * _THREADS)
        self.device.launch(EXTENT, grid, _THREADS, bits, np.int64(values.size), found, variant=_BITS[size])
        magnitudes = found.get().astype(f"u{size}")
        magnitudes[1:] = -magnitudes[1:]
        largest, smallest = magnitudes.view(values.dtype).tolist()
        return Extent(largest, smallest or math.inf)

    def moments(self, x: Array, pivot: Array) -> tuple[Array, Array]:
        n, d = x.shape
        columns = min(d, _THREADS)
        across = -(-d // columns)
        down = -(-self.device.blocks(n * across, 16 * (_THREADS // columns)) // across)
        partial = self.xp.empty((down, 2, d), np.float64)
        self.device.launch(MOMENTS, (down, across), _THREADS, Rows.of(x), pivot, np.int32(columns), partial)
        totals = partial.sum(axis=0)
        return totals[0], totals[1]

    def by_label(self, x: Array, weights: Array | None, labels: Array, k: int, fixed: FixedPoint) -> Array:
        totals = new_totals(self.device, k, x.shape[1], weights, fixed)
        add_by_label(self.device, Rows.of(x), labels, totals)
        return totals.sums


@EXTENT.probed_by
def _probe_extent(probe: Probe) -> None:
    (size,) = (size for size, bits in _BITS.items() if bits == probe.variant)
    values = probe.upload(probe.rows(300, 3), f"f{size}")
    probe.expect("extents", np.array(CudaSums(probe.device).extent(values)), [3, 1])


@MOMENTS.probed_by
def _probe_moments(probe: Probe) -> None:
    x = probe.rows(300, 3)
    _, squares = CudaSums(probe.device).moments(probe.upload(x), probe.xp.zeros(3))
    probe.expect("moments", squares, (x**2).sum(axis=0))


@BY_LABEL.probed_by
def _probe_by_label(probe: Probe) -> None:
    x, labels = probe.rows(300, 3), probe.upload(np.arange(300) % 2, np.int32)
    fixed = FixedPoint.covering(len(x), Extent(3, 1), precision=24)
    sums = CudaSums(probe.device).by_label(probe.upload(x), None, labels, 2, fixed)
    probe.expect("sums", fixed.decode(sums.get())[0], [x[::2].sum(axis=0), x[1::2].sum(axis=0)])
