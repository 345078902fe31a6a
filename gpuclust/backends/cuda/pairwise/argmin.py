"""The exact nearest column of each row, alone or with the sums of k-means."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuclust.backends.cuda import tuning
from gpuclust.backends.cuda.centroids.fixed_sums import new_totals
from gpuclust.backends.cuda.pairwise.dot_filter import FilterSource
from gpuclust.backends.cuda.pairwise.sweep import Queue, Sweep
from gpuclust.backends.cuda.pairwise.tiles import FILTER, FILTER_SLIM, GENERAL, NARROW, SLIM, SQUARE
from gpuclust.backends.cuda.runtime.arguments import Pointer, Totals
from gpuclust.backends.cuda.runtime.launch import Device, Kernel, Probe, Step
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.fixed_point import Extent, FixedPoint
from gpuclust.backends.protocol.metric import SQEUCLIDEAN, Metric

ARGMIN = Kernel("pairwise/argmin.cu", "argmin", NARROW + SLIM + SQUARE + GENERAL + FILTER + FILTER_SLIM)
RECHECK = Kernel("pairwise/argmin.cu", "recheck", SLIM + GENERAL + FILTER + FILTER_SLIM)
BOUND_LEAST = Kernel("pairwise/argmin_few_rows.cu", "bound_least", SQUARE + GENERAL + FILTER)
BY_SHARE = Kernel("pairwise/argmin_few_rows.cu", "argmin_by_share", BOUND_LEAST.variants)

ROOM_FOR_SUMS = 2**14  # Bytes of shared memory, which fit beside the largest tile on every architecture.


class ArgminOutputs(NamedTuple):
    """As argmin.cu describes them."""

    labels: Pointer
    gaps: Pointer
    doubtful: Pointer
    n_doubtful: Pointer  # At zero.
    totals: Totals = Totals()


def argmin(device: Device, x: Array, y: Array, metric: Metric) -> Array:
    n = len(x)
    source = FilterSource(device, x)
    if len(y) >= tuning.ARGMIN_MANY_COLUMNS and n <= tuning.ARGMIN_FEW_ROWS_PER_MULTIPROCESSOR * device.multiprocessors:
        return _by_shares(Sweep.plan(BOUND_LEAST, source, y, metric))
    labels = device.xp.empty(n, np.int32)
    gaps = device.xp.empty(n, np.float32)
    assign(Sweep.plan(ARGMIN, source, y, metric), ArgminOutputs(labels, gaps, *Queue.empty(device, n)))
    return labels


def assign(sweep: Sweep, outputs: ArgminOutputs) -> None:
    """Write every row's label and gap, and add the rows to the totals, if there are any."""
    for step in prepare_assign(sweep, outputs, None):
        step()


def prepare_assign(sweep: Sweep, outputs: ArgminOutputs, queue: Queue | None) -> list[Step]:
    """Return the steps of `assign`. With a queue they visit its rows, and move those that change between the totals."""
    if outputs.totals.sums is not None:
        outputs = outputs._replace(totals=outputs.totals.on_chip(ROOM_FOR_SUMS))
    doubtful = Queue(outputs.doubtful, outputs.n_doubtful)
    shared = outputs.totals.shared_bytes
    # A direct loop leaves so few doubts that one shape serves them all.
    recheck = sweep if sweep.loop in RECHECK.variants else sweep._replace(loop=f"slim/{sweep.tile.real}")
    return [
        sweep.prepare(ARGMIN, outputs, queue=queue, shared=shared),
        recheck.prepare(RECHECK, outputs, queue=doubtful, shared=shared, mostly_doubts=sweep.tile.real == "half"),
    ]


def _by_shares(sweep: Sweep) -> Array:
    xp = sweep.device.xp
    n = sweep.pairs.x.n
    shares = tuning.ARGMIN_SHARES_PER_MULTIPROCESSOR * sweep.device.multiprocessors
    gaps = xp.full(n, -np.inf, np.float32)
    sums = xp.full((n, shares), np.inf)
    labels = xp.empty((n, shares), np.int32)
    sweep.run(BOUND_LEAST, gaps, share_columns=True)
    sweep.run(BY_SHARE, gaps, np.int32(shares), sums, labels, share_columns=True, most_shares=shares)
    return labels.take(xp.arange(n) * shares + sums.argmin(axis=1))  # On a tie, the first share has the lowest column.


@ARGMIN.probed_by
def _probe_argmin(probe: Probe) -> None:
    """Ties send some rows through `RECHECK`. Squared distances come with the sums of k-means."""
    device, xp = probe.device, probe.xp
    x = probe.rows(150)
    centers = x[:40]
    fixed = FixedPoint.covering(len(x), Extent(3, 1), precision=24)
    sweep = Sweep.plan(ARGMIN, FilterSource(device, probe.upload(x)), probe.upload(centers), probe.metric)
    totals = new_totals(device, len(centers), probe.features, None, fixed) if probe.metric == SQEUCLIDEAN else Totals()
    labels = xp.empty(len(x), np.int32)
    assign(sweep, ArgminOutputs(labels, xp.empty(len(x), np.float32), *Queue.empty(device, len(x)), totals))
    wanted = probe.sums(x, centers).argmin(axis=1)
    probe.expect("labels", labels, wanted)
    if totals.sums is not None:
        probe.expect("sums", fixed.decode(totals.sums.get())[0], np.eye(len(centers))[wanted].T @ x)


@BY_SHARE.probed_by
def _probe_by_shares(probe: Probe) -> None:
    x, y = probe.rows(40), probe.rows(300)
    sweep = Sweep.plan(BOUND_LEAST, FilterSource(probe.device, probe.upload(x)), probe.upload(y), probe.metric)
    probe.expect("labels", _by_shares(sweep), probe.sums(x, y).argmin(axis=1))
