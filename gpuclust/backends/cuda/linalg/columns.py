"""Passes over the values of the rows: their range of magnitudes, and their sums by column."""

from __future__ import annotations

import math

import numpy as np

from gpuclust.backends.cuda.runtime.arguments import Rows
from gpuclust.backends.cuda.runtime.launch import Device, Kernel
from gpuclust.backends.cuda.runtime.probes import Probe
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.fixed_point import Extent

_BITS = {2: "unsigned short", 4: "unsigned", 8: "unsigned long long"}

EXTENT = Kernel("linalg/columns.cu", "extent", tuple(_BITS.values()))

MOMENTS = Kernel("linalg/columns.cu", "moments")

_THREADS = 256


def extent(device: Device, values: Array) -> Extent:
    size, found = values.itemsize, device.xp.zeros(2, np.uint64)
    bits, grid = values.reshape(-1).view(f"u{size}"), device.blocks(values.size, 8 * _THREADS)
    device.launch(EXTENT, grid, _THREADS, bits, np.int64(values.size), found, variant=_BITS[size])
    magnitudes = found.get().astype(f"u{size}")
    magnitudes[1:] = -magnitudes[1:]
    largest, smallest = magnitudes.view(values.dtype).tolist()
    return Extent(largest, smallest or math.inf)


def column_moments(device: Device, x: Array, pivot: Array) -> tuple[Array, Array]:
    n, d = x.shape
    columns = min(d, _THREADS)
    across = -(-d // columns)
    down = -(-device.blocks(n * across, 16 * (_THREADS // columns)) // across)
    partial = device.xp.empty((down, 2, d), np.float64)
    device.launch(MOMENTS, (down, across), _THREADS, Rows.of(x), pivot, np.int32(columns), partial)
    totals = partial.sum(axis=0)
    return totals[0], totals[1]


@EXTENT.probed_by
def _probe_extent(probe: Probe) -> None:
    (size,) = (size for size, bits in _BITS.items() if bits == probe.variant)
    values = probe.upload(probe.rows(300, 3), f"f{size}")
    probe.expect("extents", np.array(extent(probe.device, values)), [3, 1])


@MOMENTS.probed_by
def _probe_moments(probe: Probe) -> None:
    x = probe.rows(300, 3)
    _, squares = column_moments(probe.device, probe.upload(x), probe.xp.zeros(3))
    probe.expect("moments", squares, (x**2).sum(axis=0))
