"""The sparse family."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuclust.backends.cuda.arguments import Int32, Pointer, Rows, Totals
from gpuclust.backends.cuda.family import Family
from gpuclust.backends.cuda.launch import Kernel
from gpuclust.backends.cuda.probes import Probe
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.sparse import SparseRows
from gpuclust.backends.protocol.sums import FixedPoint

SQUARED_NORMS = Kernel("sparse.cu", "squared_norms")
NEAREST = Kernel("sparse.cu", "sparse_nearest")
MATRIX = Kernel("sparse.cu", "sparse_matrix")
PAIRED = Kernel("sparse.cu", "sparse_paired")
REFERENCE = Kernel("sparse.cu", "sparse_reference")
TRANSFER = Kernel("sparse.cu", "sparse_transfer")
NUDGE = Kernel("sparse.cu", "sparse_nudge", ("float", "double"))

_THREADS, _RUN = 128, 512  # The second is as in sparse.cu.


class Stored(NamedTuple):
    starts: Pointer
    ends: Pointer
    columns: Pointer
    values: Pointer
    bytes: Int32
    n: Int32
    width: Int32

    @classmethod
    def of(cls, x: SparseRows) -> Stored:
        return cls(x.starts, x.ends, x.columns, x.values, x.values.itemsize, *x.shape)


class CudaSparse(Family):
    def nearest(self, x: SparseRows, centers: Array) -> Array:
        labels, by_feature = self.xp.empty(len(x), np.int32), self.xp.ascontiguousarray(centers.T)
        self._launch(NEAREST, 8, x, Rows.of(by_feature), self._norms(centers), labels)
        return labels

    def matrix(self, x: SparseRows, centers: Array) -> Array:
        out, by_feature = self.xp.empty((len(x), len(centers)), np.float64), self.xp.ascontiguousarray(centers.T)
        self._launch(MATRIX, len(centers), x, Rows.of(by_feature), self._norms(centers), out)
        return out

    def paired(self, x: SparseRows, centers: Array, index: Array) -> Array:
        out = self.xp.empty(len(x), np.float64)
        self._launch(PAIRED, 8, x, Rows.of(centers), self._norms(centers), index, out)
        return out

    def reference(self, x: SparseRows, y: SparseRows) -> Array:
        out = self.xp.empty(len(x), np.float64)
        self._launch(REFERENCE, 1, x, Stored.of(y), out)
        return out

    def transfer(
        self, x: SparseRows, weights: Array | None, sources: Array, targets: Array, fixed: FixedPoint, sums: Array
    ) -> None:
        totals = Totals(sums, weights, fixed.scale, fixed.weight_scale, 2.0**fixed.bits, fixed.limbs)
        self._launch(TRANSFER, 32, x, sources, targets, totals)

    def nudge(self, x: SparseRows, weights: Array | None, labels: Array, centers: Array, counts: Array) -> None:
        real = "double" if centers.dtype == np.float64 else "float"
        self.device.launch(NUDGE, len(centers), _THREADS, Stored.of(x), weights, labels, centers, counts, variant=real)

    def _launch(self, kernel: Kernel, threads_per_row: int, x: SparseRows, *args: object) -> None:
        self.device.launch(kernel, -(-len(x) * threads_per_row // _THREADS), _THREADS, Stored.of(x), *args)

    def _norms(self, centers: Array) -> Array:
        norms = self.xp.empty(len(centers), np.float64)
        self.device.launch(SQUARED_NORMS, len(centers), _RUN, Rows.of(centers), norms)
        return norms


def _probe_operands(probe: Probe) -> tuple[SparseRows, Array, NDArray[np.float64]]:
    """Return sparse rows, centres, and their squared distances."""
    x, centers = probe.rows(20, 6), probe.rows(3, 6) + np.array([[0.1], [0.2], [0.3]], np.float32)
    offsets, columns = np.arange(21, dtype=np.int64) * 6, np.tile(np.arange(6, dtype=np.int32), 20)
    starts, ends = probe.upload(offsets[:-1]), probe.upload(offsets[1:])
    rows = SparseRows(starts, ends, probe.upload(columns), probe.upload(x.ravel()), width=6)
    return rows, probe.upload(centers), probe.sums(x, centers)


@MATRIX.probed_by
def _probe_matrix(probe: Probe) -> None:
    rows, centers, wanted = _probe_operands(probe)
    probe.expect("sparse distances", CudaSparse(probe.device).matrix(rows, centers), wanted, tolerance=1e-9)


@NEAREST.probed_by
def _probe_nearest(probe: Probe) -> None:
    rows, centers, wanted = _probe_operands(probe)
    probe.expect("sparse labels", CudaSparse(probe.device).nearest(rows, centers), wanted.argmin(axis=1))
