"""The reduction that sums distances by label, meeting each pair once.

A *band* of rows meets all the rows from its own start on, one cluster's *segment* of it at a time. Summed along the
lanes, a distance serves the band's row; summed across them, it serves the later row, whose total for that cluster is
whole once the cluster's last segment is done. So one running total a row is enough, whatever the number of clusters.
"""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpuclust.backends.blocks import blocks
from gpuclust.backends.numpy.pairwise.direct import pair_work
from gpuclust.backends.numpy.pairwise.store import TOLERANCE, finisher, loop_for_values, sharpened
from gpuclust.backends.numpy.pairwise.tiles import indices, new_panel, sweep
from gpuclust.backends.numpy.runtime.jit import compiled, inline, kernel
from gpuclust.backends.numpy.runtime.parallel import (
    MOST_WORK,
    parallel_map,
)
from gpuclust.backends.numpy.simd.vector import (
    VECTOR_BYTES,
    WIDE_LANES,
    Vector,
    aligned,
    fill,
    item,
    lane_numbers,
    lane_sum,
    lanes,
    load,
    load_wide,
    store,
    where,
)
from gpuclust.backends.numpy.tuning import LEAST_WORK_PER_TASK
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.metric import Metric

_SPAN = 128  # Distances that are summed in the loop's own type, before the sum moves to float64.
_LANES = VECTOR_BYTES // 4
_BAND_STEP = 32  # Whole tiles at any vector width, so that a band is the same on every CPU.
_MOST_SUMS = 2**18  # Of a band's rows with the clusters.


class Scores(NamedTuple):
    """Rows in clusters, and what is known of each so far."""

    starts: Array
    labels: Array
    own: Array
    nearest: Array
    across: Array  # Its sum with the cluster that the bands have reached.


def cluster_distances(x: Array, starts: Array, metric: Metric, dtype: DTypeLike) -> tuple[Array, Array]:
    scores = _scores(x, starts, metric, dtype, n_guests=0)
    return scores.own, scores.nearest


def nearest_cluster_distances(x: Array, y: Array, starts: Array, metric: Metric, dtype: DTypeLike) -> Array:
    return _scores(np.concatenate([x, y]), np.append(0, starts + len(x)), metric, dtype, len(x)).nearest[: len(x)]


def _scores(x: Array, starts: Array, metric: Metric, dtype: DTypeLike, n_guests: int) -> Scores:
    """With guests, which are the first cluster, only they are scored, and they do not meet one another."""
    n, k, starts = len(x), len(starts) - 1, starts.astype(np.int64)
    labels, everyone = np.repeat(np.arange(k, dtype=np.int32), np.diff(starts)), indices(slice(0, n))
    scores = Scores(starts, labels, np.zeros(n), np.full(n, np.inf), np.zeros(n))
    loop, finish = loop_for_values(x, x, metric, dtype), finisher(metric)
    height = max(1, min(max(n // 16, 512), 1024, _MOST_SUMS // k) // _BAND_STEP) * _BAND_STEP
    # The blocks fix the order of the additions, so they do not depend on the number of threads.
    work = height * (pair_work(loop) + 10)
    width = int(max(min(n / 64, 4096, MOST_WORK / work), 2 * LEAST_WORK_PER_TASK / work, 2 * _SPAN))

    def meet(band: slice, along: Array, others: Array, number: int) -> None:
        panel = new_panel(loop, many=True)
        (columns := aligned(_SPAN + 1, panel.dtype)).fill(0)
        places = along, number - int(labels[band.start]), band.start, columns, scores.across, len(panel)
        reduction = ByLabel(labels, *places, finish, TOLERANCE[np.dtype(dtype).itemsize])
        _sum(loop, reduction, scores, everyone[band], others[number * width :][:width], panel)

    for band in blocks(n_guests or n, height):
        first, begin = int(labels[band.start]), n_guests or band.start
        n_blocks = -(-(n - begin) // width)
        along = np.zeros((k - first + n_blocks, band.stop - band.start + _LANES))
        parallel_map(partial(meet, band, along, everyone[begin:]), range(n_blocks))
        _gather(scores, along, band.start, band.stop, begin, width)
        del along  # Or the next band's would be made beside it.
    return scores


@kernel
def _sum(loop: Any, reduction: ByLabel, scores: Scores, rows: Array, others: Array, panel: Array) -> None:
    """Meet one block of others with each segment of a band."""
    starts, labels, own, nearest, across = scores
    for cluster in range(labels[rows[0]], labels[rows[-1]] + 1):
        begin, end = max(starts[cluster], rows[0]), min(starts[cluster + 1], rows[-1] + 1)
        if begin > others[-1]:
            break
        later = others[max(0, begin - others[0]) :]
        sweep(loop, reduction, rows[begin - rows[0] : end - rows[0]], later, panel, _SPAN)
        whole, share = end == starts[cluster + 1], 1 / (starts[cluster + 1] - starts[cluster])
        for j in range(later[0], later[-1] + 1):
            if j < starts[cluster + 1]:
                own[j], across[j] = own[j] + (j >= end) * across[j], 0
            elif whole:
                nearest[j], across[j] = min(nearest[j], across[j] * share), 0


@kernel
def _gather(scores: Scores, along: Array, begin: int, end: int, first_other: int, width: int) -> None:
    """Add up each cluster's lines of `along`, and take the totals in for the band's rows."""
    starts, first = scores.starts, scores.labels[begin]
    own, nearest = scores.own[begin:end], scores.nearest[begin:end]
    for cluster in range(scores.labels[first_other], len(starts) - 1):
        start, stop = starts[cluster], starts[cluster + 1]
        lines = along[cluster - first :][max(0, start - first_other) // width : (stop - 1 - first_other) // width + 1]
        for line in range(1, len(lines)):
            for i in range(end - begin):
                lines[0, i] += lines[line, i]
        for i in range(min(start, end) - begin):
            nearest[i] = min(nearest[i], lines[0, i] * (1 / (stop - start)))
        for i in range(max(0, start - begin), min(stop, end) - begin):
            own[i] += lines[0, i]


@compiled
class ByLabel(NamedTuple):
    labels: Array
    along: Array  # A column for each row of the band, and a line for each cluster in each block of others.
    line: int  # Plus a label, this block's line for that cluster.
    first_row: int
    columns: Array  # For each of a span's others, a vector of sums over the panel's tiles. The last one is spare.
    across: Array
    panel_tiles: int
    finisher: Any
    tolerance: float

    def start(self, loop: Any, rows: Array, first: int) -> Any:
        live = where(lane_numbers(self.columns) < len(rows) - first, fill(self.columns, 1), 0)
        return rows, first, live, np.int64(-1), fill(self.columns, 0)

    def add(self, loop: Any, state: Any, position: int, j: int, low: Vector, high: Vector) -> Any:
        rows, first, live, label, sums = state
        if item(self.labels, j) != label:
            if label >= 0:
                _bank(self, label, item(rows, first), sums * live)
            label, sums = np.int64(item(self.labels, j)), fill(sums, 0)
        distances = self.finisher.apply(sharpened(loop, low, high, self.tolerance, rows, first, j))
        at = position * lanes(low)
        store(self.columns, at, load(self.columns, at) + distances * live)
        return rows, first, live, label, sums + distances

    def finish(self, loop: Any, state: Any, rows: Array, first: int, others: Array) -> None:
        _, _, live, label, sums = state
        _bank(self, label, item(rows, first), sums * live)
        n_lanes = lanes(sums)
        if first + n_lanes >= len(rows) or (first // n_lanes + 1) % self.panel_tiles == 0:
            for position in range(len(others)):
                self.across[np.uint32(others[position])] += lane_sum(load(self.columns, position * n_lanes))
                store(self.columns, position * n_lanes, fill(sums, 0))


@inline
def _bank(reduction: ByLabel, label: int, row: int, sums: Vector) -> None:
    """Add a tile's sums with one cluster to its float64 totals."""
    along, spare = reduction.along, _SPAN * lanes(sums)
    store(reduction.columns, spare, sums)
    for lane in range(0, lanes(sums), WIDE_LANES):
        at = (label + reduction.line) * along.shape[1] + row - reduction.first_row + lane
        store(along, at, load(along, at) + load_wide(reduction.columns, spare + lane))
