"""Sparse rows against dense centres."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuclust.backends.cuda.runtime.arguments import REALS, Int32, Pointer, RowsView, Totals
from gpuclust.backends.cuda.runtime.launch import Device, Kernel, Probe
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.csr import NORM_BLOCK, CsrRows
from gpuclust.backends.protocol.fixed_point import FixedPoint

SQUARED_NORMS = Kernel("centroids/csr.cu", "squared_norms")
ARGMIN = Kernel("centroids/csr.cu", "csr_argmin")
DISTANCES = Kernel("centroids/csr.cu", "csr_distances")
PAIRED = Kernel("centroids/csr.cu", "csr_paired")
REFERENCE = Kernel("centroids/csr.cu", "csr_reference")
TRANSFER = Kernel("centroids/csr.cu", "csr_transfer")
MINIBATCH_UPDATE = Kernel("centroids/csr.cu", "csr_minibatch_update", REALS)

_THREADS = 128
_LANES_PER_ROW = 8  # `kLanesPerRow` in csr.cu.
_WARP = 32


class DeviceCsr(NamedTuple):
    """`CsrRows` for the kernels."""

    starts: Pointer
    ends: Pointer
    columns: Pointer
    values: Pointer
    value_bytes: Int32
    n_rows: Int32
    width: Int32

    @classmethod
    def of(cls, x: CsrRows) -> DeviceCsr:
        return cls(x.starts, x.ends, x.columns, x.values, x.values.itemsize, *x.shape)


def csr_argmin(device: Device, x: CsrRows, centers: Array) -> Array:
    labels = device.xp.empty(len(x), np.int32)
    by_feature = device.xp.ascontiguousarray(centers.T)
    _launch(device, ARGMIN, _LANES_PER_ROW, x, RowsView.of(by_feature), _squared_norms(device, centers), labels)
    return labels


def csr_distances(device: Device, x: CsrRows, centers: Array) -> Array:
    out = device.xp.empty((len(x), len(centers)), np.float64)
    by_feature = device.xp.ascontiguousarray(centers.T)
    _launch(device, DISTANCES, len(centers), x, RowsView.of(by_feature), _squared_norms(device, centers), out)
    return out


def csr_paired(device: Device, x: CsrRows, centers: Array, index: Array) -> Array:
    out = device.xp.empty(len(x), np.float64)
    _launch(device, PAIRED, _LANES_PER_ROW, x, RowsView.of(centers), _squared_norms(device, centers), index, out)
    return out


def csr_reference(device: Device, x: CsrRows, y: CsrRows) -> Array:
    out = device.xp.empty(len(x), np.float64)
    _launch(device, REFERENCE, 1, x, DeviceCsr.of(y), out)
    return out


def csr_transfer(
    device: Device, x: CsrRows, weights: Array | None, sources: Array, targets: Array, fixed: FixedPoint, sums: Array
) -> None:
    totals = Totals(sums, weights, fixed.scale, fixed.weight_scale, 2.0**fixed.bits, fixed.limbs)
    _launch(device, TRANSFER, _WARP, x, sources, targets, totals)


def csr_minibatch_update(
    device: Device, x: CsrRows, weights: Array | None, labels: Array, centers: Array, counts: Array
) -> None:
    real = "double" if centers.dtype == np.float64 else "float"
    args = DeviceCsr.of(x), weights, labels, centers, counts
    device.launch(MINIBATCH_UPDATE, len(centers), _THREADS, *args, variant=real)


def _launch(device: Device, kernel: Kernel, threads_per_row: int, x: CsrRows, *args: object) -> None:
    n_blocks = -(-len(x) * threads_per_row // _THREADS)
    device.launch(kernel, n_blocks, _THREADS, DeviceCsr.of(x), *args)


def _squared_norms(device: Device, centers: Array) -> Array:
    norms = device.xp.empty(len(centers), np.float64)
    device.launch(SQUARED_NORMS, len(centers), NORM_BLOCK, RowsView.of(centers), norms)
    return norms


def _probe_operands(probe: Probe) -> tuple[CsrRows, Array, NDArray[np.float64]]:
    """Return sparse rows, centres, and their squared distances."""
    n, width = 20, 6
    x = probe.rows(n, width)
    centers = probe.rows(3, width) + np.array([[0.1], [0.2], [0.3]], np.float32)
    offsets = np.arange(n + 1, dtype=np.int64) * width
    columns = np.tile(np.arange(width, dtype=np.int32), n)
    starts = probe.upload(offsets[:-1])
    ends = probe.upload(offsets[1:])
    rows = CsrRows(starts, ends, probe.upload(columns), probe.upload(x.ravel()), width)
    return rows, probe.upload(centers), probe.sums(x, centers)


@DISTANCES.probed_by
def _probe_distances(probe: Probe) -> None:
    rows, centers, wanted = _probe_operands(probe)
    probe.expect("sparse distances", csr_distances(probe.device, rows, centers), wanted, tolerance=1e-9)


@ARGMIN.probed_by
def _probe_argmin(probe: Probe) -> None:
    rows, centers, wanted = _probe_operands(probe)
    probe.expect("sparse labels", csr_argmin(probe.device, rows, centers), wanted.argmin(axis=1))
