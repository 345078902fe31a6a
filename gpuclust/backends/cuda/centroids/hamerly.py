"""The lloyd family. A round is a few launches and one read-back of k numbers, in `means`."""

from __future__ import annotations

import numpy as np

from gpuclust.backends.cuda.centroids.fixed_sums import add_by_label, new_totals
from gpuclust.backends.cuda.pairwise.argmin import NEAREST, Verdicts, assign, assigning
from gpuclust.backends.cuda.pairwise.dot_filter import Source
from gpuclust.backends.cuda.pairwise.sweep import Queue, Sweep
from gpuclust.backends.cuda.runtime.arguments import REALS, Rows, Totals, real
from gpuclust.backends.cuda.runtime.launch import Device, Kernel, Step
from gpuclust.backends.cuda.runtime.probes import Probe
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.centroids import Means
from gpuclust.backends.protocol.fixed_point import FixedPoint
from gpuclust.backends.protocol.metric import SQEUCLIDEAN

DRIFT = Kernel("centroids/hamerly.cu", "drift", REALS)
SCREEN = Kernel("centroids/hamerly.cu", "screen")
MEANS = Kernel("centroids/hamerly.cu", "means", REALS)
NUDGE = Kernel("centroids/hamerly.cu", "nudge", REALS)

_SCREEN_THREADS, _SCREEN_ROWS = 256, 2048  # For each block, as in hamerly.cu.


class CudaAssignment:
    """Keeps each row's label, and a bound on how much farther its second centre is."""

    def __init__(self, device: Device, x: Array, weights: Array | None, fixed: FixedPoint) -> None:
        self._device, self._source, self._weights, self._fixed = device, Source(device, x), weights, fixed
        self.labels, self._gaps = device.xp.empty(len(x), np.int32), device.xp.empty(len(x), np.float32)
        self._centers: Array | None = None  # A copy that stays in place, so that later rounds launch the same steps.
        self._totals = Totals()
        self._steps: list[Step] = []
        self._counters = counters = device.xp.empty(3, np.int32)  # Side by side, so that one call clears them.
        self._n_unsettled, self._n_doubtful, self._farthest = counters[:1], counters[1:2], counters[2:].view(np.float32)

    def update(self, centers: Array) -> Array:
        kept, self._centers = self._centers, None  # An interrupted update leaves nothing to build on.
        self._counters.fill(0)
        if kept is None or (kept.shape, kept.dtype) != (centers.shape, centers.dtype):
            kept, self._steps = centers.copy(), []
            self._start(kept)
        else:
            drift, *others = self._steps = self._steps or self._later_round(kept)
            drift(centers)
            for step in others:
                step()
        self._centers = kept
        return self._totals.sums

    def _start(self, centers: Array) -> None:
        k, d = centers.shape
        sweep = Sweep.plan(NEAREST, self._source, centers, SQEUCLIDEAN, repeated=True)
        self._totals = new_totals(self._device, k, d, self._weights, self._fixed)
        # The filter does not read the rows themselves, so their sums gain nothing by sharing its kernel.
        assign(sweep, self._verdicts(Totals() if sweep.filters else self._totals))
        if sweep.filters:
            add_by_label(self._device, self._source.rows, self.labels, self._totals)

    def _later_round(self, centers: Array) -> list[Step]:
        """Return a round's steps. The first takes the new centres, and moves `centers` there."""
        device, n, (k, d) = self._device, len(self.labels), centers.shape
        drifts, queue = device.xp.empty(k, np.float32), Queue(device.xp.empty(n, np.int32), self._n_unsettled)
        moves = drifts, self._farthest
        screened = self.labels, *moves, np.int32(n), self._gaps, *queue
        sweep = Sweep.plan(NEAREST, self._source, centers, SQEUCLIDEAN, repeated=True)
        return [
            device.prepare(DRIFT, k, 32, np.int32(d), centers, *moves, variant=real(centers)),
            device.prepare(SCREEN, -(-n // _SCREEN_ROWS), _SCREEN_THREADS, *screened),
            *([self._source.packing(centers, sweep.pairs.packed_y)] if sweep.filters else []),
            *assigning(sweep, self._verdicts(self._totals), queue),
        ]

    def _verdicts(self, totals: Totals) -> Verdicts:
        return Verdicts(self.labels, self._gaps, self._device.xp.empty_like(self.labels), self._n_doubtful, totals)


def assignment(device: Device, x: Array, weights: Array | None, fixed: FixedPoint) -> CudaAssignment:
    return CudaAssignment(device, x, weights, fixed)


def means(device: Device, sums: Array, fixed: FixedPoint, centers: Array) -> Means:
    k, d = centers.shape
    moved, moves = device.xp.empty_like(centers), device.xp.empty(k, np.float64)
    scales = np.float64(fixed.scale), np.float64(fixed.weight_scale)
    arguments = sums, np.int32(fixed.limbs), np.int32(fixed.bits), *scales, np.int32(d), centers, moved, moves
    device.launch(MEANS, k, 32, *arguments, variant=real(centers))
    moves = moves.get()
    return Means(moved, float(moves[moves > 0].sum()), int(np.count_nonzero(moves < 0)))


def minibatch_update(
    device: Device, x: Array, weights: Array | None, labels: Array, centers: Array, counts: Array
) -> None:
    device.launch(NUDGE, len(centers), 256, Rows.of(x), weights, labels, centers, counts, variant=real(centers))


@MEANS.probed_by
def _probe_means(probe: Probe) -> None:
    fixed = FixedPoint(scale=1.0, weight_scale=1.0, bits=40, limbs=1)
    sums, centers = probe.upload([[[6, -3, 3]], [[0, 0, 0]]], np.int64), probe.upload(np.ones((2, 2)), probe.dtype)
    probe.expect("means", means(probe.device, sums, fixed, centers).centers, [[2, -1], [1, 1]])
