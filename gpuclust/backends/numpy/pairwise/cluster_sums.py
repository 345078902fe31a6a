"""The reduction that sums distances by cluster, for the silhouette. It computes each distance once.

The rows come sorted by cluster. Think of the upper triangle of their distance matrix, taken a block of rows at a time,
and within that block one cluster at a time. A distance is added to a *row sum*, for its row and the column's cluster,
and to a *column sum*, for its column and the row's cluster. A column sum is whole once the last row of that cluster is
done. So one running sum for each column is enough, whatever the number of clusters.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpuclust.backends.blocks import blocks
from gpuclust.backends.numpy.pairwise.direct import pair_work
from gpuclust.backends.numpy.pairwise.tiles import indices, new_panel, sweep
from gpuclust.backends.numpy.pairwise.values import TOLERANCE, finisher, loop_for_values, refined_sums
from gpuclust.backends.numpy.runtime.jit import compiled, inline, kernel
from gpuclust.backends.numpy.runtime.parallel import MOST_WORK, parallel_map
from gpuclust.backends.numpy.simd.vector import (
    MOST_LANES,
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
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.metric import Metric

# The blocks fix the order of the additions, so their sizes follow from the problem's shape alone.
_SPAN = 128  # Distances that are summed in the loop's own type, before the sum moves to float64.
_HEIGHT_STEP = 32  # Whole tiles at any vector width.
_MOST_ROW_SUMS = 2**18  # Of a block's rows with the clusters.
_LEAST_BLOCK_WORK = 6e6  # Enough to repay waking a thread.


class ClusterSums(NamedTuple):
    """Rows in clusters, and what is known of each so far."""

    starts: Array
    labels: Array
    own: Array  # Its sum with its own cluster.
    nearest: Array  # Its least mean to another.
    column_sums: Array  # Its sum with the cluster in hand.


def cluster_distances(x: Array, starts: Array, metric: Metric, dtype: DTypeLike) -> tuple[Array, Array]:
    sums = _cluster_sums(x, starts, metric, dtype, n_queries=0)
    return sums.own, sums.nearest


def nearest_cluster_distances(x: Array, y: Array, starts: Array, metric: Metric, dtype: DTypeLike) -> Array:
    sums = _cluster_sums(np.concatenate([x, y]), np.append(0, starts + len(x)), metric, dtype, n_queries=len(x))
    return sums.nearest[: len(x)]


def _cluster_sums(x: Array, starts: Array, metric: Metric, dtype: DTypeLike, n_queries: int) -> ClusterSums:
    """Queries, if there are any, are the first cluster. Then only they get results, and only from the other rows."""
    n = len(x)
    k = len(starts) - 1
    labels = np.repeat(np.arange(k, dtype=np.int32), np.diff(starts))
    sums = ClusterSums(starts.astype(np.int64), labels, np.zeros(n), np.full(n, np.inf), np.zeros(n))
    numbers = indices(slice(0, n))
    loop = loop_for_values(x, x, metric, dtype)
    height, width = _block_shape(n, k, pair_work(loop))

    def sum_block(rows: slice, columns: Array, row_sums: Array, number: int) -> None:
        panel = new_panel(loop, many=True)
        span_sums = aligned(_SPAN + 1, panel.dtype)
        span_sums.fill(0)
        reduction = SumByCluster(
            labels=labels,
            row_sums=row_sums,
            label_offset=number - int(labels[rows.start]),
            first_row=rows.start,
            span_sums=span_sums,
            column_sums=sums.column_sums,
            panel_tiles=len(panel),
            finisher=finisher(metric),
            tolerance=TOLERANCE[np.dtype(dtype).itemsize],
        )
        _sum_block(loop, reduction, sums, numbers[rows], columns[number * width : (number + 1) * width], panel)

    for rows in blocks(n_queries or n, height):
        first_column = n_queries or rows.start
        n_blocks = math.ceil((n - first_column) / width)
        # Cluster c in block b has the slot c + b, less the first label. Both only rise, so no two share a slot.
        n_slots = k - int(labels[rows.start]) + n_blocks
        row_sums = np.zeros((n_slots, rows.stop - rows.start + MOST_LANES))
        parallel_map(partial(sum_block, rows, numbers[first_column:], row_sums), range(n_blocks))
        _collect_row_sums(sums, row_sums, rows.start, rows.stop, first_column, width)
        del row_sums  # Or the next block's would be made beside it.
    return sums


def _block_shape(n: int, k: int, work: int) -> tuple[int, int]:
    """Return the rows and the columns in a block. `work` is that of one pair."""
    most_rows = min(max(n // 16, 512), 1024, _MOST_ROW_SUMS // k)
    height = max(1, most_rows // _HEIGHT_STEP) * _HEIGHT_STEP
    column_work = height * (work + 10)
    width = min(n / 64, 4096, MOST_WORK / column_work)
    return height, int(max(width, _LEAST_BLOCK_WORK / column_work, 2 * _SPAN))


@kernel
def _sum_block(
    loop: Any, reduction: SumByCluster, sums: ClusterSums, rows: Array, columns: Array, panel: Array
) -> None:
    """Sweep one block, a cluster of its rows at a time, and take in the column sums."""
    starts, labels, own, nearest, column_sums = sums
    for cluster in range(labels[rows[0]], labels[rows[-1]] + 1):
        cluster_stop = starts[cluster + 1]
        start = max(starts[cluster], rows[0])
        stop = min(cluster_stop, rows[-1] + 1)
        if start > columns[-1]:
            break
        later = columns[max(0, start - columns[0]) :]
        sweep(loop, reduction, rows[start - rows[0] : stop - rows[0]], later, panel, _SPAN)

        inverse_size = 1 / (cluster_stop - starts[cluster])
        for j in range(later[0], later[-1] + 1):
            if j < cluster_stop:
                own[j] += (j >= stop) * column_sums[j]  # The rows in hand have these pairs in their row sums.
                column_sums[j] = 0
            elif stop == cluster_stop:
                nearest[j] = min(nearest[j], column_sums[j] * inverse_size)
                column_sums[j] = 0


@kernel
def _collect_row_sums(sums: ClusterSums, row_sums: Array, start: int, stop: int, first_column: int, width: int) -> None:
    """Add up each cluster's slots of `row_sums`, and take the totals in for the rows from `start` to `stop`."""
    own = sums.own[start:stop]
    nearest = sums.nearest[start:stop]
    for cluster in range(sums.labels[first_column], len(sums.starts) - 1):
        cluster_start = sums.starts[cluster]
        cluster_stop = sums.starts[cluster + 1]
        first_block = max(0, cluster_start - first_column) // width
        last_block = (cluster_stop - 1 - first_column) // width
        slots = row_sums[cluster - sums.labels[start] :][first_block : last_block + 1]
        for slot in range(1, len(slots)):
            for i in range(stop - start):
                slots[0, i] += slots[slot, i]
        for i in range(min(cluster_start, stop) - start):  # The rows of earlier clusters,
            nearest[i] = min(nearest[i], slots[0, i] * (1 / (cluster_stop - cluster_start)))
        for i in range(max(0, cluster_start - start), min(cluster_stop, stop) - start):  # and those of this one.
            own[i] += slots[0, i]


@compiled
class SumByCluster(NamedTuple):
    labels: Array
    row_sums: Array  # (slots, rows of the block).
    label_offset: int  # Plus a label, this block's slot for that cluster.
    first_row: int
    span_sums: Array  # For each column of a span, a vector of sums over the panel's tiles. The last one is spare.
    column_sums: Array
    panel_tiles: int
    finisher: Any
    tolerance: float

    def start(self, loop: Any, rows: Array, first: int) -> Any:
        live = where(lane_numbers(self.span_sums) < len(rows) - first, fill(self.span_sums, 1), 0)
        return rows, first, live, np.int64(-1), fill(self.span_sums, 0)

    def add(self, loop: Any, state: Any, position: int, j: int, low: Vector, high: Vector) -> Any:
        rows, first, live, label, sums = state
        if item(self.labels, j) != label:
            if label >= 0:
                _add_row_sums(self, label, item(rows, first), sums * live)
            label = np.int64(item(self.labels, j))
            sums = fill(sums, 0)
        distances = self.finisher.apply(refined_sums(loop, low, high, self.tolerance, rows, first, j))
        at = position * lanes(low)
        store(self.span_sums, at, load(self.span_sums, at) + distances * live)
        return rows, first, live, label, sums + distances

    def finish(self, loop: Any, state: Any, rows: Array, first: int, others: Array) -> None:
        _, _, live, label, sums = state
        _add_row_sums(self, label, item(rows, first), sums * live)
        n_lanes = lanes(sums)
        ends_panel = first + n_lanes >= len(rows) or (first // n_lanes + 1) % self.panel_tiles == 0
        if ends_panel:
            for position in range(len(others)):
                self.column_sums[np.uint32(others[position])] += lane_sum(load(self.span_sums, position * n_lanes))
                store(self.span_sums, position * n_lanes, fill(sums, 0))


@inline
def _add_row_sums(reduction: SumByCluster, label: int, row: int, sums: Vector) -> None:
    """Add a tile's sums with one cluster to its float64 totals. They are widened by way of the spare vector."""
    row_sums = reduction.row_sums
    spare = _SPAN * lanes(sums)
    store(reduction.span_sums, spare, sums)
    for lane in range(0, lanes(sums), WIDE_LANES):
        at = (label + reduction.label_offset) * row_sums.shape[1] + row - reduction.first_row + lane
        store(row_sums, at, load(row_sums, at) + load_wide(reduction.span_sums, spare + lane))
