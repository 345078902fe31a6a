"""Sums of rows by label, in the protocol's fixed-point format, which loses no digits."""

from __future__ import annotations

import numpy as np

from gpuclust.backends.cuda.runtime.arguments import RowsView, Totals
from gpuclust.backends.cuda.runtime.launch import Device, Kernel, Probe
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.fixed_point import Extent, FixedPoint

SUMS_BY_LABEL = Kernel("centroids/fixed_sums.cu", "sums_by_label")

_THREADS = 1024  # As in fixed_sums.cu.


def new_totals(device: Device, k: int, d: int, weights: Array | None, fixed: FixedPoint) -> Totals:
    """Return zeroed sums by label, as the kernels take them."""
    sums = device.xp.zeros((k, fixed.limbs, d + 1), np.int64)
    return Totals(sums, weights, fixed.scale, fixed.weight_scale, 2.0**fixed.bits, fixed.limbs)


def add_by_label(device: Device, rows: RowsView, labels: Array, totals: Totals) -> None:
    n_terms = rows.n * rows.features
    grid = min(-(-n_terms // (4 * _THREADS)), device.multiprocessors)
    useful_bytes = 8 * n_terms // max(grid, 1)  # A block gains nothing by having more cells than terms.
    totals = totals.on_chip(min(device.shared_limit, useful_bytes))
    device.launch(SUMS_BY_LABEL, grid, _THREADS, rows, labels, totals, shared=totals.shared_bytes)


def sums_by_label(device: Device, x: Array, weights: Array | None, labels: Array, k: int, fixed: FixedPoint) -> Array:
    totals = new_totals(device, k, x.shape[1], weights, fixed)
    add_by_label(device, RowsView.of(x), labels, totals)
    return totals.sums


@SUMS_BY_LABEL.probed_by
def _probe_sums_by_label(probe: Probe) -> None:
    x = probe.rows(300, 3)
    labels = probe.upload(np.arange(300) % 2, np.int32)
    fixed = FixedPoint.covering(len(x), Extent(3, 1), precision=24)
    sums = sums_by_label(probe.device, probe.upload(x), None, labels, 2, fixed)
    probe.expect("sums", fixed.decode(sums.get())[0], [x[::2].sum(axis=0), x[1::2].sum(axis=0)])
