"""The linkage family."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuclust.backends.cuda import kdtree
from gpuclust.backends.cuda.arguments import REALS, Int32, MetricCodes, Pairs, Pointer, Rows, real
from gpuclust.backends.cuda.family import Family
from gpuclust.backends.cuda.launch import Kernel
from gpuclust.backends.cuda.packing import Source
from gpuclust.backends.cuda.probes import Probe
from gpuclust.backends.cuda.runs import run_merges
from gpuclust.backends.cuda.stored import CudaStored
from gpuclust.backends.cuda.sweep import Queue, Sweep
from gpuclust.backends.cuda.tiles import FILTER
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.distances import SQEUCLIDEAN, Metric
from gpuclust.backends.protocol.linkage import Centers, Merges, Method

_SWEEPS, _WALKS = ("square/double", *FILTER), ("Walk<double, true>", "Walk<double, false>")  # Centres are float64.
GUESS = Kernel("centers.cu", "guess_partners", _SWEEPS)
VERIFY = Kernel("centers.cu", "verify_partners", _SWEEPS + _WALKS)
RUN_CENTERS = Kernel("centers.cu", "run_centers")
SPAN = Kernel("prim.cu", "span")
UNFOLD = Kernel("triangle.cu", "unfold", REALS)
NEAREST_OUTSIDE = Kernel("triangle.cu", "nearest_outside", REALS)

_MOST_WALKED_FEATURES = 12  # Past these, `Neighbors.arrange` builds no tree.
_SPAN_THREADS = 512  # As in prim.cu.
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


class CudaLinkage(Family):
    def span(self, x: Array, metric: Metric) -> tuple[Array, Array, Array]:
        xp, n = self.xp, len(x)
        nearest, least, threads = xp.empty(n, np.int32), xp.full(n, np.inf), min(_SPAN_THREADS, -(-n // 32) * 32)
        self.device.launch(SPAN, 1, threads, Rows.of(x), MetricCodes(*metric), xp.zeros(n, np.bool_), nearest, least)
        return nearest[1:], xp.arange(1, n, dtype=np.int32), least[1:]

    def unfold(self, values: Array, starts: Array, squared: bool) -> Array:
        n = len(starts)
        matrix, side = self.xp.empty((n, n)), -(-n // 32)
        self.device.launch(
            UNFOLD, (side, side), 256, values, starts, np.int32(n), np.bool_(squared), matrix, variant=real(values)
        )
        return matrix

    def nearest_outside(self, values: Array, starts: Array, groups: Array) -> tuple[Array, Array]:
        n = len(starts)
        found = self.xp.empty(n, np.int32), self.xp.empty(n)
        self.device.launch(
            NEAREST_OUTSIDE, -(-n // 32), 256, values, starts, groups, np.int32(n), *found, variant=real(values)
        )
        return found

    def stored(self, matrix: Array, method: Method) -> CudaStored:
        return CudaStored(self.device, matrix, method)

    def nearest_centers(self, centers: Centers, rows: Array) -> tuple[Array, Array]:
        xp, m, points = self.xp, len(centers.sizes), centers.anchors
        lightness = (1 / centers.sizes if centers.method == Method.WARD else xp.ones(m)).astype(np.float32)
        queue, doubtful = Queue(rows, xp.full(1, len(rows), np.int32)), Queue.empty(self.device, len(rows))
        search = Search(CenterArrays.of(centers), lightness, None, xp.zeros(m, np.int32), xp.full(m, np.inf), *doubtful)
        if points.shape[1] <= _MOST_WALKED_FEATURES:
            self._walk(points, queue, search._replace(node_lightness=kdtree.ranges(self.device, lightness)))
        else:
            sweep = Sweep.plan(GUESS, Source(self.device, points), points, SQEUCLIDEAN)
            sweep.run(GUESS, search, queue=queue)
            sweep.run(VERIFY, kdtree.Tree(), search, queue=doubtful)
        return search.nearest[rows], search.costs[rows]

    def merge_centers(self, centers: Centers, nearest: Array, costs: Array, count: int) -> Merges:
        arrays = CenterArrays.of(centers)
        return run_merges(self.device, RUN_CENTERS, arrays, 2 * arrays.features, nearest, costs, count)

    def center_round_pays(self, centers: Centers, n_pairs: int) -> bool:
        return n_pairs >= _LEAST_PAIRS + len(centers.sizes) / _CLUSTERS_PER_MERGE

    def _walk(self, points: Array, queue: Queue, search: Search) -> None:
        device, rows, n = self.device, Rows.of(points), len(queue.rows)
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
    _, least = CudaLinkage(probe.device).nearest_centers(centers, probe.upload(np.arange(len(costs)), np.int32))
    probe.expect("nearest centres", least, costs.min(axis=1))


@RUN_CENTERS.probed_by
def _probe_run(probe: Probe) -> None:
    centers, costs = _probe_centers(probe)
    nearest, least = probe.upload(costs.argmin(axis=1), np.int32), probe.upload(costs.min(axis=1))
    merges = CudaLinkage(probe.device).merge_centers(centers, nearest, least, len(costs) - 1)
    # Ward's costs add up to twice the sum of squares, however the ties are broken.
    probe.expect("merges", merges.costs.get().sum(), 2 * np.triu(costs, 1).sum() / len(costs), tolerance=1e-12)


@NEAREST_OUTSIDE.probed_by
def _probe_nearest_outside(probe: Probe) -> None:
    sums, rows = probe.sums(probe.rows(40), probe.rows(40)), np.arange(40)
    values, starts = probe.upload(sums.ravel(), probe.dtype), probe.upload(40 * rows, np.int64)
    _, least = CudaLinkage(probe.device).nearest_outside(values, starts, probe.upload(rows, np.int32))
    probe.expect("nearest rows", least, np.sort(sums)[:, 1])


@SPAN.probed_by
def _probe_span(probe: Probe) -> None:
    *_, sums = CudaLinkage(probe.device).span(probe.upload(np.arange(40)[:, None] ** 2.0), SQEUCLIDEAN)
    probe.expect("spanning trees", sums, np.arange(1, 79, 2) ** 2)
