"""Passes over the values of the rows: their range of magnitudes, and their sums by column."""

from __future__ import annotations

import math

import numpy as np

from gpuclust.backends.cuda.runtime.arguments import RowsView
from gpuclust.backends.cuda.runtime.launch import Device, Kernel, Probe
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.fixed_point import Extent

_UNSIGNED = {2: "unsigned short", 4: "unsigned", 8: "unsigned long long"}  # By itemsize.

EXTENT = Kernel("linalg/columns.cu", "extent", tuple(_UNSIGNED.values()))
COLUMN_MOMENTS = Kernel("linalg/columns.cu", "column_moments")

_THREADS = 256  # As in columns.cu.


def extent(device: Device, values: Array) -> Extent:
    unsigned = f"u{values.itemsize}"
    found = device.xp.zeros(2, np.uint64)
    arguments = values.reshape(-1).view(unsigned), np.int64(values.size), found
    grid = device.blocks(values.size, 8 * _THREADS)
    device.launch(EXTENT, grid, _THREADS, *arguments, variant=_UNSIGNED[values.itemsize])
    magnitudes = found.get().astype(unsigned)
    magnitudes[1:] = -magnitudes[1:]  # The kernel negates the bits of the least, to find it as a maximum.
    largest, smallest = magnitudes.view(values.dtype).tolist()
    return Extent(largest, smallest or math.inf)


def column_moments(device: Device, x: Array, pivot: Array) -> tuple[Array, Array]:
    n, d = x.shape
    columns_per_block = min(d, _THREADS)
    rows_at_once = _THREADS // columns_per_block
    blocks_across = -(-d // columns_per_block)
    blocks_down = -(-device.blocks(n * blocks_across, 16 * rows_at_once) // blocks_across)
    by_block = device.xp.empty((blocks_down, 2, d), np.float64)
    arguments = RowsView.of(x), pivot, np.int32(columns_per_block), by_block
    device.launch(COLUMN_MOMENTS, (blocks_down, blocks_across), _THREADS, *arguments)
    totals = by_block.sum(axis=0)
    return totals[0], totals[1]


@EXTENT.probed_by
def _probe_extent(probe: Probe) -> None:
    (itemsize,) = (itemsize for itemsize, name in _UNSIGNED.items() if name == probe.variant)
    values = probe.upload(probe.rows(300, 3), f"f{itemsize}")
    probe.expect("extents", np.array(extent(probe.device, values)), [3, 1])


@COLUMN_MOMENTS.probed_by
def _probe_column_moments(probe: Probe) -> None:
    x = probe.rows(300, 3)
    _, squares = column_moments(probe.device, probe.upload(x), probe.xp.zeros(3))
    probe.expect("moments", squares, (x**2).sum(axis=0))
