"""The distances family: each primitive is one reduction in `kernels/`, on whichever loop suits the job."""

from __future__ import annotations

from enum import IntEnum

import numpy as np
from numpy.typing import DTypeLike

from gpuclust.backends.cuda.arguments import REALS, MetricCodes, Rows, real
from gpuclust.backends.cuda.family import Family
from gpuclust.backends.cuda.launch import Kernel
from gpuclust.backends.cuda.nearest import nearest
from gpuclust.backends.cuda.packing import Source
from gpuclust.backends.cuda.probes import Probe
from gpuclust.backends.cuda.sweep import WIDE_FROM, Sweep, is_wide
from gpuclust.backends.cuda.tiles import DOUBLES, GENERAL, SLIM, SPLIT, SQUARE
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.distances import SQEUCLIDEAN, Metric

STORE = Kernel("store.cu", "store", SLIM + SQUARE + GENERAL + SPLIT + DOUBLES)
PAIRED = Kernel("store.cu", "paired")
MEMBERSHIPS = Kernel("membership.cu", "memberships", SLIM + SQUARE)
SHARE_OUT = Kernel("membership.cu", "share_out", REALS)

_MIRROR_FROM = WIDE_FROM  # From here, halving the arithmetic outweighs scattered writes below the diagonal.


class Layout(IntEnum):
    FULL = 0
    MIRRORED = 1
    CONDENSED = 2


def store(sweep: Sweep, out: Array, layout: Layout = Layout.FULL) -> Array:
    doubles = np.bool_(out.dtype == np.float64)
    sweep.run(STORE, np.int32(layout), out, doubles, upper=layout != Layout.FULL, share_columns=True)
    return out


class CudaDistances(Family):
    def matrix(self, x: Array, y: Array | None, metric: Metric, dtype: DTypeLike) -> Array:
        # Direct sums are symmetric as they stand. The tensor cores' are not, and start at the same width.
        layout = Layout.MIRRORED if y is None and x.shape[1] >= _MIRROR_FROM else Layout.FULL
        y = x if y is None else y
        return self._store(x, y, metric, layout, self.xp.empty((len(x), len(y)), dtype))

    def condensed(self, x: Array, metric: Metric, dtype: DTypeLike) -> Array:
        return self._store(x, x, metric, Layout.CONDENSED, self.xp.empty(len(x) * (len(x) - 1) // 2, dtype))

    def nearest(self, x: Array, y: Array, metric: Metric) -> Array:
        return nearest(Source(self.device, x), y, metric)

    def paired(self, x: Array, y: Array, index: Array, metric: Metric) -> Array:
        out = self.xp.empty(len(x), np.float64)
        self.device.launch(PAIRED, -(-len(x) // 128), 128, Rows.of(x), Rows.of(y), index, MetricCodes(*metric), out)
        return out

    def directions(self, x: Array, centered: bool) -> tuple[Array, Array]:
        rows = x.astype(np.float64)
        if centered:
            rows -= x[:, :1]
            rows -= rows.mean(axis=1)[:, None]
        origin = self.xp.zeros((1, x.shape[1]))
        lengths = self.xp.sqrt(self.paired(rows, origin, self.xp.zeros(len(x), np.int32), SQEUCLIDEAN))
        rows /= self.xp.where(lengths > 0, lengths, 1.0)[:, None]
        return rows, lengths

    def memberships(self, x: Array, centers: Array, m: float, dtype: DTypeLike) -> Array:
        n, k, exponent = len(x), len(centers), np.float64(1 / (m - 1))
        out = self.xp.empty((n, k), dtype)
        if is_wide(centers) and out.itemsize >= x.itemsize:  # Narrower values could not hold the squares.
            arguments = self._store(x, centers, SQEUCLIDEAN, Layout.FULL, out), np.int32(n), np.int32(k), exponent
            self.device.launch(SHARE_OUT, -(-n // 4), 4 * 32, *arguments, variant=real(out))
        else:
            sweep = Sweep.plan(MEMBERSHIPS, Source(self.device, x), centers, SQEUCLIDEAN, values=dtype)
            sweep.run(MEMBERSHIPS, exponent, out, np.bool_(out.dtype == np.float64))
        return out

    def _store(self, x: Array, y: Array, metric: Metric, layout: Layout, out: Array) -> Array:
        return store(Sweep.plan(STORE, Source(self.device, x), y, metric, values=out.dtype), out, layout)


@STORE.probed_by
def _probe_store(probe: Probe) -> None:
    x, y = probe.rows(70), probe.rows(40)
    found = CudaDistances(probe.device).matrix(probe.upload(x), probe.upload(y), probe.metric, probe.dtype)
    probe.expect("distances", found, probe.sums(x, y))


@MEMBERSHIPS.probed_by
def _probe_memberships(probe: Probe) -> None:
    x, centers = probe.rows(70, 20), probe.rows(40, 20)
    found = CudaDistances(probe.device).memberships(probe.upload(x), probe.upload(centers), 2.0, probe.dtype)
    shares = 1 / probe.sums(x, centers)
    probe.expect("memberships", found, shares / shares.sum(axis=1, keepdims=True), 1e-4)
