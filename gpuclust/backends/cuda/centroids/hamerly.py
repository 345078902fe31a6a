"""Each row's nearest centre, kept up to date as the centres move (Hamerly, "Making k-means even faster", 2010).

Hamerly's two bounds are kept as one number, the row's *gap*: the lower bound on its distance to every other centre,
minus the upper bound on the distance to its own. An iteration is a few launches, and `means` reads back k numbers.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuclust.backends.cuda.centroids.fixed_sums import add_by_label, new_totals
from gpuclust.backends.cuda.pairwise.argmin import ARGMIN, ArgminOutputs, assign, prepare_assign
from gpuclust.backends.cuda.pairwise.dot_filter import FilterSource
from gpuclust.backends.cuda.pairwise.sweep import Queue, Sweep
from gpuclust.backends.cuda.runtime.arguments import REALS, Totals, real
from gpuclust.backends.cuda.runtime.launch import Device, Kernel, Step
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.fixed_point import FixedPoint
from gpuclust.backends.protocol.metric import SQEUCLIDEAN

MEASURE_DRIFTS = Kernel("centroids/hamerly.cu", "measure_drifts", REALS)
LOOSEN_BOUNDS = Kernel("centroids/hamerly.cu", "loosen_bounds")

_WARP = 32
_THREADS = 256  # As in hamerly.cu,
_ROWS_PER_THREAD = 8  # and so is this.


class Iteration(NamedTuple):
    """The launches of every iteration but the first."""

    measure_drifts: Step  # Takes the new centres, and copies them over the old.
    assign: list[Step]


class HamerlyAssignment:
    def __init__(self, device: Device, x: Array, weights: Array | None, fixed: FixedPoint) -> None:
        xp = device.xp
        self.labels = xp.empty(len(x), np.int32)
        self._gaps = xp.empty(len(x), np.float32)
        self._device = device
        self._source = FilterSource(device, x)
        self._weights = weights
        self._fixed = fixed
        self._totals = Totals()
        self._centers: Array | None = None  # A copy that stays in place, so that the same launches serve again.
        self._iteration: Iteration | None = None

        self._counters = xp.empty(3, np.int32)  # Side by side, so that one call clears them.
        self._n_queued = self._counters[0:1]
        self._n_doubtful = self._counters[1:2]
        self._max_drift = self._counters[2:3].view(np.float32)

    def update(self, centers: Array) -> Array:
        kept = self._centers
        self._centers = None  # An interrupted update leaves nothing to build on.
        self._counters.fill(0)
        if kept is None or kept.shape != centers.shape or kept.dtype != centers.dtype:
            kept = centers.copy()
            self._iteration = None
            self._assign_all(kept)
        else:
            self._iteration = self._iteration or self._prepare_iteration(kept)
            self._iteration.measure_drifts(centers)
            for step in self._iteration.assign:
                step()
        self._centers = kept
        return self._totals.sums

    def _assign_all(self, centers: Array) -> None:
        k, d = centers.shape
        sweep = Sweep.plan(ARGMIN, self._source, centers, SQEUCLIDEAN, repeated=True)
        self._totals = new_totals(self._device, k, d, self._weights, self._fixed)
        if sweep.filters:  # The filter does not read the rows themselves, so their sums get a kernel of their own.
            assign(sweep, self._outputs(Totals()))
            add_by_label(self._device, self._source.rows, self.labels, self._totals)
        else:
            assign(sweep, self._outputs(self._totals))

    def _prepare_iteration(self, centers: Array) -> Iteration:
        device = self._device
        n = len(self.labels)
        k, d = centers.shape
        drifts = device.xp.empty(k, np.float32)
        queue = Queue(device.xp.empty(n, np.int32), self._n_queued)
        sweep = Sweep.plan(ARGMIN, self._source, centers, SQEUCLIDEAN, repeated=True)

        measure_drifts = device.prepare(
            MEASURE_DRIFTS, k, _WARP, np.int32(d), centers, drifts, self._max_drift, variant=real(centers)
        )
        grid = -(-n // (_THREADS * _ROWS_PER_THREAD))
        arguments = self.labels, drifts, self._max_drift, np.int32(n), self._gaps, *queue
        steps = [device.prepare(LOOSEN_BOUNDS, grid, _THREADS, *arguments)]
        if sweep.filters:
            steps.append(self._source.prepare_pack(centers, sweep.pairs.packed_y))
        steps += prepare_assign(sweep, self._outputs(self._totals), queue)
        return Iteration(measure_drifts, steps)

    def _outputs(self, totals: Totals) -> ArgminOutputs:
        doubtful = self._device.xp.empty_like(self.labels)
        return ArgminOutputs(self.labels, self._gaps, doubtful, self._n_doubtful, totals)


def assignment(device: Device, x: Array, weights: Array | None, fixed: FixedPoint) -> HamerlyAssignment:
    return HamerlyAssignment(device, x, weights, fixed)
