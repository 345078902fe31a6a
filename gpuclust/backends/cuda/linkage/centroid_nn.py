"""The linkage family."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuclust.backends.cuda.linkage.generic_linkage import run_merges
from gpuclust.backends.cuda.neighbors import kdtree
from gpuclust.backends.cuda.pairwise.dot_filter import Source
from gpuclust.backends.cuda.pairwise.sweep import Queue, Sweep
from gpuclust.backends.cuda.pairwise.tiles import FILTER
from gpuclust.backends.cuda.runtime.arguments import Int32, MetricCodes, Pairs, Pointer, Rows
from gpuclust.backends.cuda.runtime.launch import Device, Kernel
from gpuclust.backends.cuda.runtime.probes import Probe
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.linkage import Centers, Merges, Method
from gpuclust.backends.protocol.metric import SQEUCLIDEAN

_SWEEPS, _WALKS = ("square/double", *FILTER), ("Walk<double, true>", "Walk<double, false>")  # Centres are float64.
GUESS = Kernel("linkage/centroid_nn.cu", "guess_partners", _SWEEPS)
VERIFY = Kernel("linkage/centroid_nn.cu", "verify_partners", _SWEEPS + _WALKS)
RUN_CENTERS = Kernel("linkage/centroid_nn.cu", "run_centers")

_MOST_WALKED_FEATURES = 12  # Past these, `Neighbors.arrange` builds no tree.
_WALK_THREADS, _WALKED_ROWS = 128, 2**17  # To a block, and to the first launch.
# Estimates: a round costs the launches of some merges in a run, and sorts this many clusters during one.
_LEAST_PAIRS, _CLUSTERS_PER_MERGE = 16, 4000


class CenterArrays(NamedTuple):
    anchors: Pointer
    offsets: Pointer
    slots: Pointer
    sizes: Pointer
    features: Int32
    method: Int32

    @classmethod
    def of(cls, centers: Centers) -> CenterArrays:
        return cls(*centers[:4], centers.anchors.shape[1], centers.method)


class Search(NamedTuple):
    centers: CenterArrays
    lightness: Pointer
    node_lightness: Pointer
    nearest: Pointer
    costs: Pointer
    doubtful: Pointer
    n_doubtful: Pointer


def nearest_centers(device: Device, centers: Centers, rows: Array) -> tuple[Array, Array]:
    xp, m, points = device.xp, len(centers.sizes), centers.anchors
    lightness = (1 / centers.sizes if centers.method == Method.WARD else xp.ones(m)).astype(np.float32)
    queue, doubtful = Queue(rows, xp.full(1, len(rows), np.int32)), Queue.empty(device, len(rows))
    search = Search(CenterArrays.of(centers), lightness, None, xp.zeros(m, np.int32), xp.full(m, np.inf), *doubtful)
    if points.shape[1] <= _MOST_WALKED_FEATURES:
        _walk(device, points, queue, search._replace(node_lightness=kdtree.ranges(device, lightness)))
    else:
        sweep = Sweep.plan(GUESS, Source(device, points), points, SQEUCLIDEAN)
        sweep.run(GUESS, search, queue=queue)
        sweep.run(VERIFY, kdtree.Tree(), search, queue=doubtful)
    return search.nearest[rows], search.costs[rows]


def merge_centers(device: Device, centers: Centers, nearest: Array, costs: Array, count: int) -> Merges:
    arrays = CenterArrays.of(centers)
    return run_merges(device, RUN_CENTERS, arrays, 2 * arrays.features, nearest, costs, count)


def center_round_pays(device: Device, centers: Centers, n_pairs: int) -> bool:
    return n_pairs >= _LEAST_PAIRS + len(centers.sizes) / _CLUSTERS_PER_MERGE


def _walk(device: Device, points: Array, queue: Queue, search: Search) -> None:
    device, rows, n = device, Rows.of(points), len(queue.rows)
    tree = kdtree.Tree(Rows.of(kdtree.ranges(device, points)), kdtree.depth_for(len(points)))
    pairs = Pairs(rows, rows, MetricCodes(*SQEUCLIDEAN), queue=queue.rows, queue_length=queue.length)

    def launch(begin: int, end: int) -> None:
        part, grid = pairs._replace(begin=begin, limit=end), -(-(end - begin) // _WALK_THREADS)
        device.launch(VERIFY, grid, _WALK_THREADS, part, tree, search, variant=_WALKS[rows.features > 4])

    device.paced(n, _WALKED_ROWS, device.multiprocessors * _WALK_THREADS, launch)


def _probe_centers(probe: Probe) -> tuple[Centers, NDArray[np.float64]]:
    """Return single rows as Ward's clusters, and the cost of each pair: infinite on the diagonal."""
    n = 40
    x = probe.rows(n).astype(np.float64)
    points, slots = probe.upload(np.pad(x, ((0, 1), (0, 0)))), probe.upload(np.full(n, n), np.int32)
    centers = Centers(points[:n], points, slots, probe.upload(np.ones(n)), Method.WARD)
    return centers, probe.sums(x, x) + np.diag(np.full(n, np.inf))


@VERIFY.probed_by
def _probe_partners(probe: Probe) -> None:
    centers, costs = _probe_centers(probe)
    _, least = nearest_centers(probe.device, centers, probe.upload(np.arange(len(costs)), np.int32))
    probe.expect("nearest centres", least, costs.min(axis=1))


@RUN_CENTERS.probed_by
def _probe_run(probe: Probe) -> None:
    centers, costs = _probe_centers(probe)
    nearest, least = probe.upload(costs.argmin(axis=1), np.int32), probe.upload(costs.min(axis=1))
    merges = merge_centers(probe.device, centers, nearest, least, len(costs) - 1)
    # Ward's costs add up to twice the sum of squares, however the ties are broken.
    probe.expect("merges", merges.costs.get().sum(), 2 * np.triu(costs, 1).sum() / len(costs), tolerance=1e-12)
