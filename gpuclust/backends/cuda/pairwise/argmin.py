"""The exact nearest column of each row, for the distances and the lloyd families."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuclust.backends.cuda.centroids.fixed_sums import new_totals
from gpuclust.backends.cuda.pairwise.dot_filter import Source
from gpuclust.backends.cuda.pairwise.sweep import Queue, Sweep
from gpuclust.backends.cuda.pairwise.tiles import FILTER, FILTER_SLIM, GENERAL, NARROW, SLIM, SQUARE
from gpuclust.backends.cuda.runtime.arguments import Pointer, Totals
from gpuclust.backends.cuda.runtime.launch import Kernel, Step
from gpuclust.backends.cuda.runtime.probes import Probe
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.fixed_point import Extent, FixedPoint
from gpuclust.backends.protocol.metric import SQEUCLIDEAN, Metric

NEAREST = Kernel("pairwise/argmin.cu", "nearest", NARROW + SLIM + SQUARE + GENERAL + FILTER + FILTER_SLIM)
RECHECK = Kernel("pairwise/argmin.cu", "recheck", SLIM + GENERAL + FILTER + FILTER_SLIM)
BOUND = Kernel("pairwise/argmin_few_rows.cu", "bound_nearest", SQUARE + GENERAL + FILTER)
BY_SHARE = Kernel("pairwise/argmin_few_rows.cu", "nearest_by_share", BOUND.variants)

# Sharing out the columns takes two sweeps and more launches. By estimate, it pays where one sweep would be long and
# would leave half the multiprocessors idle.
MANY_COLUMNS, _FEW_ROWS_PER_MULTIPROCESSOR = 4096, 64
_SHARES_PER_MULTIPROCESSOR = 4
ROOM_FOR_SUMS = 2**14  # Bytes of shared memory, which fit beside the largest tile on every architecture.


class Verdicts(NamedTuple):
    labels: Pointer
    gaps: Pointer
    doubtful: Pointer
    n_doubtful: Pointer  # At zero.
    totals: Totals = Totals()


def argmin_of(source: Source, y: Array, metric: Metric) -> Array:
    device, xp, n = source.device, source.device.xp, len(source.x)
    if len(y) >= MANY_COLUMNS and n <= _FEW_ROWS_PER_MULTIPROCESSOR * device.multiprocessors:
        return _by_shares(Sweep.plan(BOUND, source, y, metric))
    labels, gaps = xp.empty(n, np.int32), xp.empty(n, np.float32)
    assign(Sweep.plan(NEAREST, source, y, metric), Verdicts(labels, gaps, *Queue.empty(device, n)))
    return labels


def assign(sweep: Sweep, verdicts: Verdicts) -> None:
    """Write every row's label and gap, and add the rows to the totals, if there are any."""
    for step in assigning(sweep, verdicts, None):
        step()


def assigning(sweep: Sweep, verdicts: Verdicts, queue: Queue | None) -> list[Step]:
    """Return the steps of `assign`. With a queue they visit its rows, and move those that change between the totals."""
    if verdicts.totals.sums is not None:
        verdicts = verdicts._replace(totals=verdicts.totals.on_chip(ROOM_FOR_SUMS))
    doubtful, shared = Queue(verdicts.doubtful, verdicts.n_doubtful), verdicts.totals.shared_bytes
    # A direct loop leaves so few doubts that one shape serves them all.
    again = sweep if sweep.loop in RECHECK.variants else sweep._replace(loop=f"slim/{sweep.tile.real}")
    return [
        sweep.prepare(NEAREST, verdicts, queue=queue, shared=shared),
        again.prepare(RECHECK, verdicts, queue=doubtful, shared=shared, mostly_doubts=sweep.tile.real == "half"),
    ]


def _by_shares(sweep: Sweep) -> Array:
    xp, n, shares = sweep.device.xp, sweep.pairs.x.n, _SHARES_PER_MULTIPROCESSOR * sweep.device.multiprocessors
    gaps, sums, labels = xp.full(n, -np.inf, np.float32), xp.full((n, shares), np.inf), xp.empty((n, shares), np.int32)
    sweep.run(BOUND, gaps, share_columns=True)
    sweep.run(BY_SHARE, gaps, np.int32(shares), sums, labels, share_columns=True, most_shares=shares)
    return labels.take(xp.arange(n) * shares + sums.argmin(axis=1))  # On a tie, the first share has the lowest column.


@NEAREST.probed_by
def _probe_nearest(probe: Probe) -> None:
    """Ties send some rows through `RECHECK`. Squared distances come with the sums of k-means."""
    device, xp, x = probe.device, probe.xp, probe.rows(150)
    centers, fixed = x[:40], FixedPoint.covering(len(x), Extent(3, 1), precision=24)
    sweep = Sweep.plan(NEAREST, Source(device, probe.upload(x)), probe.upload(centers), probe.metric)
    totals = new_totals(device, len(centers), probe.features, None, fixed) if probe.metric == SQEUCLIDEAN else Totals()
    labels = xp.empty(len(x), np.int32)
    assign(sweep, Verdicts(labels, xp.empty(len(x), np.float32), *Queue.empty(device, len(x)), totals))
    wanted = probe.sums(x, centers).argmin(axis=1)
    probe.expect("labels", labels, wanted)
    if totals.sums is not None:
        probe.expect("sums", fixed.decode(totals.sums.get())[0], np.eye(len(centers))[wanted].T @ x)


@BY_SHARE.probed_by
def _probe_by_shares(probe: Probe) -> None:
    x, y = probe.rows(40), probe.rows(300)
    sweep = Sweep.plan(BOUND, Source(probe.device, probe.upload(x)), probe.upload(y), probe.metric)
    probe.expect("labels", _by_shares(sweep), probe.sums(x, y).argmin(axis=1))
