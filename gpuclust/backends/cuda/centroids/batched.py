"""The assignment step of many k-means problems at once, in one launch."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuclust.backends.blocks import blocks
from gpuclust.backends.cuda.centroids.fixed_sums import new_totals
from gpuclust.backends.cuda.pairwise.argmin import ROOM_FOR_SUMS
from gpuclust.backends.cuda.pairwise.dot_filter import FilterSource
from gpuclust.backends.cuda.pairwise.sweep import Sweep, terms_per_launch
from gpuclust.backends.cuda.pairwise.tiles import NARROW, SLIM, SQUARE
from gpuclust.backends.cuda.runtime.arguments import Pointer, RowsView
from gpuclust.backends.cuda.runtime.launch import Device, Kernel, Probe
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.fixed_point import Extent, FixedPoint
from gpuclust.backends.protocol.metric import SQEUCLIDEAN
from gpuclust.backends.protocol.segments import SegmentBlocks, Segments

ASSIGN_BATCH = Kernel("centroids/batched.cu", "assign_batch", NARROW + SLIM + SQUARE)
BATCH_ERRORS = Kernel("centroids/batched.cu", "batch_errors")

_ERROR_ROWS = 256  # As in batched.cu.


class DeviceBlocks(NamedTuple):
    problems: Pointer
    starts: Pointer
    stops: Pointer

    @classmethod
    def of(cls, device: Device, on_host: SegmentBlocks) -> DeviceBlocks:
        return cls(*device.xp.asarray(np.array([on_host.problems, on_host.starts, on_host.stops], np.int32)))


class CudaBatchedAssignment:
    def __init__(self, device: Device, x: Array, segments: Segments, k: int, fixed: FixedPoint) -> None:
        xp = device.xp
        d = x.shape[1]
        self._device = device
        self._x = x
        self._segments = segments
        self.labels = xp.full(len(segments.members), -1, np.int32)

        totals = new_totals(device, segments.n_problems * k, d, None, fixed)
        of_one_problem = totals._replace(sums=totals.sums[:k]).on_chip(ROOM_FOR_SUMS)  # A block holds no more.
        self._totals = of_one_problem._replace(sums=totals.sums)
        self._sweep = Sweep.plan(
            ASSIGN_BATCH, FilterSource(device, x), xp.empty((k, d)), SQEUCLIDEAN
        )  # By shape alone.
        self._blocks = segments.blocks(self._sweep.tile.rows)
        self._device_blocks = DeviceBlocks.of(device, self._blocks)

    def update(self, centers: Array, active: Array) -> Array:
        device, tile, members = self._device, self._sweep.tile, self._segments.members
        _, k, d = centers.shape
        first_centers = RowsView.of(centers.reshape(-1, d))._replace(n=k)
        pairs = self._sweep.pairs._replace(y=first_centers, queue=members, limit=len(members))
        chosen = device.xp.asarray(self._blocks.of(active).astype(np.int32))
        affordable = int(terms_per_launch(device, tile.real) / (tile.rows * k * d))
        for part in blocks(len(chosen), device.whole_waves(affordable, tile.resident)):
            if part.start:
                device.wait()  # For Ctrl-C.
            device.launch(
                ASSIGN_BATCH,
                part.stop - part.start,
                tile.threads,
                pairs,
                self._device_blocks,
                chosen[part],
                self.labels,
                self._totals,
                variant=self._sweep.loop,
                shared=self._totals.shared_bytes,
            )
        return self._totals.sums

    def errors(self, points: Array) -> Array:
        device = self._device
        _, k, d = points.shape
        error_blocks = self._segments.blocks(_ERROR_ROWS)
        by_block = device.xp.empty((len(error_blocks.starts), k))
        device.launch(
            BATCH_ERRORS,
            len(by_block),
            _ERROR_ROWS,
            RowsView.of(self._x),
            RowsView.of(points.reshape(-1, d)),
            self._segments.members,
            DeviceBlocks.of(device, error_blocks),
            self.labels,
            np.int32(k),
            by_block,
        )
        return error_blocks.totals(by_block.get())


def batched_assignment(
    device: Device, x: Array, segments: Segments, k: int, fixed: FixedPoint
) -> CudaBatchedAssignment:
    return CudaBatchedAssignment(device, x, segments, k, fixed)


def _probe_batch(probe: Probe, x: Array, k: int, fixed: FixedPoint) -> CudaBatchedAssignment:
    """Return an assignment of two problems: the first seven rows, and the rest."""
    segments = Segments(probe.upload(np.arange(len(x)), np.int32), np.array([0, 7, len(x)]))
    return CudaBatchedAssignment(probe.device, probe.upload(x), segments, k, fixed)


@ASSIGN_BATCH.probed_by
def _probe_assign_batch(probe: Probe) -> None:
    """Ties leave some rows in doubt, and the second update moves rows between the sums."""
    x = probe.rows(80)
    fixed = FixedPoint.covering(len(x), Extent(3, 1), precision=24)
    assignment = _probe_batch(probe, x, 5, fixed)
    for centers in x[:10], x[10:20]:
        sums = assignment.update(probe.upload(centers.reshape(2, 5, -1)), np.ones(2, bool))
    wanted = np.r_[probe.sums(x[:7], centers[:5]).argmin(axis=1), 5 + probe.sums(x[7:], centers[5:]).argmin(axis=1)]
    probe.expect("labels", assignment.labels, wanted)
    probe.expect("sums", fixed.decode(sums.get())[0], np.eye(10)[wanted].T @ x)


@BATCH_ERRORS.probed_by
def _probe_batch_errors(probe: Probe) -> None:
    x = probe.rows(300, 3)
    labels = np.arange(300) % 2 + 2 * (np.arange(300) >= 7)
    assignment = _probe_batch(probe, x, 2, FixedPoint.covering(len(x), Extent(3, 1), precision=24))
    assignment.labels = probe.upload(labels, np.int32)
    errors = assignment.errors(probe.upload(x[:4].reshape(2, 2, 3), np.float64))
    probe.expect("errors", errors.ravel(), np.bincount(labels, np.square(x - x[labels]).sum(axis=1)))
