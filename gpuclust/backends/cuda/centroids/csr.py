"""The sparse family."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuclust.backends.cuda.runtime.arguments import Int32, Pointer, Rows, Totals
from gpuclust.backends.cuda.runtime.launch import Device, Kernel
from gpuclust.backends.cuda.runtime.probes import Probe
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.csr import CsrRows
from gpuclust.backends.protocol.fixed_point import FixedPoint

SQUARED_NORMS = Kernel("centroids/csr.cu", "squared_norms")
NEAREST = Kernel("centroids/csr.cu", "sparse_nearest")
MATRIX = Kernel("centroids/csr.cu", "sparse_matrix")
PAIRED = Kernel("centroids/csr.cu", "sparse_paired")
REFERENCE = Kernel("centroids/csr.cu", "sparse_reference")
TRANSFER = Kernel("centroids/csr.cu", "sparse_transfer")
NUDGE = Kernel("centroids/csr.cu", "sparse_nudge", ("float", "double"))

_THREADS, _RUN = 128, 512  # The second is as in csr.cu.


class Stored(NamedTuple):
    starts: Pointer
    ends: Pointer
    columns: Pointer
    values: Pointer
    bytes: Int32
    n: Int32
    width: Int32

    @classmethod
    def of(cls, x: CsrRows) -> Stored:
        return cls(x.starts, x.ends, x.columns, x.values, x.values.itemsize, *x.shape)


def csr_argmin(device: Device, x: CsrRows, centers: Array) -> Array:
    labels, by_feature = device.xp.empty(len(x), np.int32), device.xp.ascontiguousarray(centers.T)
    _launch(device, NEAREST, 8, x, Rows.of(by_feature), _norms(device, centers), labels)
    return labels


def csr_distances(device: Device, x: CsrRows, centers: Array) -> Array:
    out, by_feature = device.xp.empty((len(x), len(centers)), np.float64), device.xp.ascontiguousarray(centers.T)
    _launch(device, MATRIX, len(centers), x, Rows.of(by_feature), _norms(device, centers), out)
    return out


def csr_paired(device: Device, x: CsrRows, centers: Array, index: Array) -> Array:
    out = device.xp.empty(len(x), np.float64)
    _launch(device, PAIRED, 8, x, Rows.of(centers), _norms(device, centers), index, out)
    return out


def csr_reference(device: Device, x: CsrRows, y: CsrRows) -> Array:
    out = device.xp.empty(len(x), np.float64)
    _launch(device, REFERENCE, 1, x, Stored.of(y), out)
    return out


def csr_transfer(
    device: Device, x: CsrRows, weights: Array | None, sources: Array, targets: Array, fixed: FixedPoint, sums: Array
) -> None:
    totals = Totals(sums, weights, fixed.scale, fixed.weight_scale, 2.0**fixed.bits, fixed.limbs)
    _launch(device, TRANSFER, 32, x, sources, targets, totals)


def csr_minibatch_update(
    device: Device, x: CsrRows, weights: Array | None, labels: Array, centers: Array, counts: Array
) -> None:
    real = "double" if centers.dtype == np.float64 else "float"
    device.launch(NUDGE, len(centers), _THREADS, Stored.of(x), weights, labels, centers, counts, variant=real)


def _launch(device: Device, kernel: Kernel, threads_per_row: int, x: CsrRows, *args: object) -> None:
    device.launch(kernel, -(-len(x) * threads_per_row // _THREADS), _THREADS, Stored.of(x), *args)


def _norms(device: Device, centers: Array) -> Array:
    norms = device.xp.empty(len(centers), np.float64)
    device.launch(SQUARED_NORMS, len(centers), _RUN, Rows.of(centers), norms)
    return norms


def _probe_operands(probe: Probe) -> tuple[CsrRows, Array, NDArray[np.float64]]:
    """Return sparse rows, centres, and their squared distances."""
    x, centers = probe.rows(20, 6), probe.rows(3, 6) + np.array([[0.1], [0.2], [0.3]], np.float32)
    offsets, columns = np.arange(21, dtype=np.int64) * 6, np.tile(np.arange(6, dtype=np.int32), 20)
    starts, ends = probe.upload(offsets[:-1]), probe.upload(offsets[1:])
    rows = CsrRows(starts, ends, probe.upload(columns), probe.upload(x.ravel()), width=6)
    return rows, probe.upload(centers), probe.sums(x, centers)


@MATRIX.probed_by
def _probe_matrix(probe: Probe) -> None:
    rows, centers, wanted = _probe_operands(probe)
    probe.expect("sparse distances", csr_distances(probe.device, rows, centers), wanted, tolerance=1e-9)


@NEAREST.probed_by
def _probe_nearest(probe: Probe) -> None:
    rows, centers, wanted = _probe_operands(probe)
    probe.expect("sparse labels", csr_argmin(probe.device, rows, centers), wanted.argmin(axis=1))
