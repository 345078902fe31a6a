"""The linkage family."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuclust.backends.cuda import kdtree
from gpuclust.backends.cuda.arguments import REALS, Int32, MetricCodes, Pairs, Pointer, Rows, real
from gpuclust.backends.cuda.family import Family, probe_rows, squared_distances
from gpuclust.backends.cuda.launch import Kernel
from gpuclust.backends.cuda.packing import Source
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
_WALK_THREADS, _WALKED_ROWS = 128, 2**17  # To a block, and to a launch.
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
        for begin in range(0, n, _WALKED_ROWS):
            if begin:
                device.wait()
            part = pairs._replace(begin=begin, limit=min(begin + _WALKED_ROWS, n))
            grid = -(-(part.limit - begin) // _WALK_THREADS)
            device.launch(VERIFY, grid, _WALK_THREADS, part, tree, search, variant=_WALKS[rows.features > 4])

    def probe(self) -> None:
        xp, n = self.xp, 40
        for d in 20, 3:  # The tensor cores, and the walk.
            x = probe_rows(n, d).astype(np.float64)
            sums, points = squared_distances(x, x), xp.asarray(np.pad(x, ((0, 1), (0, 0))))
            centers = Centers(points[:n], points, xp.full(n, n, np.int32), xp.ones(n), Method.WARD)
            least = (sums + np.diag(np.full(n, np.inf))).min(axis=1)
            nearest, costs = self.nearest_centers(centers, xp.arange(n, dtype=np.int32))
            self.expect("nearest centres", costs, least)
        given = xp.asarray(sums.ravel()), xp.arange(n, dtype=np.int64) * n
        self.expect("nearest rows", self.nearest_outside(*given, xp.arange(n, dtype=np.int32))[1], least)
        stored = self.stored(self.unfold(*given, False), Method.WARD)
        self.expect("nearest clusters", stored.costs, least)
        for merges in self.merge_centers(centers, nearest, costs, n - 1), stored.merge_run(n - 1):
            # Ward's costs add up to twice the sum of squares, however the ties are broken.
            self.expect("merges", merges.costs.sum(), sums.sum() / n, tolerance=1e-12)
        squares = xp.asarray(np.arange(n)[:, None] ** 2.0)
        self.expect("spanning trees", self.span(squares, SQEUCLIDEAN)[2], np.arange(1, 2 * n - 1, 2) ** 2)
