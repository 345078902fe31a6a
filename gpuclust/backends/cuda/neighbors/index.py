"""The neighbors family: each search is one reduction, on the index walk or on the dot-product filter."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuclust.backends.cuda.neighbors import kdtree
from gpuclust.backends.cuda.neighbors.kdtree import LEAF, THREADS, Tree
from gpuclust.backends.cuda.pairwise import sweep, tiles
from gpuclust.backends.cuda.pairwise.dot_filter import Source
from gpuclust.backends.cuda.runtime.arguments import Int32, MetricCodes, Pairs, Pointer, Rows, UInt32
from gpuclust.backends.cuda.runtime.launch import Device, Kernel
from gpuclust.backends.cuda.runtime.probes import Probe
from gpuclust.backends.protocol import Array, neighbors
from gpuclust.backends.protocol.metric import SQEUCLIDEAN, Core, Metric
from gpuclust.backends.reorder import reorder_in_place

WALKS = tuple(f"Walk<{real}, {narrow}>" for real in ("float", "double") for narrow in ("true", "false"))
COUNT = Kernel("neighbors/radius_count.cu", "count_within", WALKS + tiles.FILTER)
LINK = Kernel("neighbors/union_find.cu", "link_within", WALKS + tiles.FILTER)
FLATTEN = Kernel("neighbors/union_find.cu", "flatten")
SMALLEST = Kernel("neighbors/knn.cu", "smallest", WALKS + tiles.FILTER)
LEAST = Kernel("neighbors/knn.cu", "least_by_share", tiles.FILTER)
CLOSEST = Kernel("neighbors/boruvka.cu", "closest", WALKS + tiles.FILTER)
RECALL = Kernel("neighbors/boruvka.cu", "recall")

_WALK_THREADS, _RESIDENT_WALKS = 128, 4
_FILTER_FROM = 13  # Features. From here, boxes rule out too little to make up for the tensor cores.
_MOST_FLOAT_FEATURES = 2**16  # The margin of a float32 sum holds up to here.
_GROWTH = 32  # From one stage to the next.
_SHARES_PER_NEIGHBOR = 3


class Stage(NamedTuple):
    roots: Pointer = None
    inner: UInt32 = 0
    outer: UInt32 = 0


class Lists(NamedTuple):
    sums: Pointer
    found: Pointer
    ranks: Pointer
    locks: Pointer
    k: Int32


class Candidates(NamedTuple):
    ranks: Pointer = None
    groups: Pointer = None
    floors: Pointer = None


class Answers(NamedTuple):
    found: Pointer
    weights: Pointer
    limits: Pointer


class CudaIndex:
    """The rows in a k-d tree or, for the filter, shuffled: then any first few of them are a fair sample."""

    def __init__(self, device: Device, x: Array, metric: Metric, overwrite: bool = False) -> None:
        self._device, self._xp, self._metric, (n, d) = device, device.xp, MetricCodes(*metric), x.shape

        def in_order() -> Array:
            return reorder_in_place(x, self.order) if overwrite else x.take(self.order, axis=0)

        source = Source(device, x)
        if metric.core == Core.SQUARED and d >= _FILTER_FROM and source.filter_pays(split=False):
            self.order = self._xp.asarray(np.random.default_rng(0).permutation(n).astype(np.int32))
            self.x, self._loop, self._tree = in_order(), "filter", Tree()
            self._source, self._packed = source, source.pack(self.x, split=False)
            return
        # The walk tells unequal values by their difference, which float32 can flush to zero.
        double = x.dtype == np.float64 or d > _MOST_FLOAT_FEATURES or metric.core == Core.UNEQUAL
        self.order = kdtree.arrange(device, x)
        self.x = in_order().astype(np.float64 if double else np.float32, copy=False)
        self._loop = WALKS[2 * double + (metric.core != Core.SQUARED or d > 4)]
        self._tree = Tree(depth=kdtree.depth_for(n))
        if metric.core in neighbors.BOXED_CORES:
            self._tree = self._tree._replace(boxes=Rows.of(kdtree.ranges(device, self.x)))

    def count_within(self, bound: float, weights: Array | None, enough: int) -> Array:
        xp, n, rows = self._xp, len(self.x), None
        running = None if weights is None else xp.concatenate([xp.zeros(1, np.int64), weights.cumsum()])
        counts = xp.empty(n, np.int64)
        # The filter cannot stop early. So it tries a sample of the columns first, which is enough for the densest rows.
        for columns in [n // _GROWTH, n] if self._loop == "filter" and 0 < enough < n // _GROWTH else [n]:
            self._run(COUNT, self.x, np.float64(bound), running, np.int64(enough), counts, queue=rows, columns=columns)
            rows = xp.flatnonzero(counts < enough).astype(np.int32) if columns < n else None
        return counts

    def connected_components(self, bound: float, members: Array) -> Array:
        """Each stage leaves large trees, whose inner pairs cost the next one almost nothing."""
        n, parents = len(self.x), self._xp.full(len(self.x), -1, np.int32)
        parents[members] = members
        inner, outer = 1, LEAF
        while inner < n:
            if self._loop == "filter":
                self._run(LINK, self.x, np.float64(bound), Stage(), parents, columns=min(outer, n), upper=outer >= n)
            else:
                stage = Stage(kdtree.ranges(self._device, parents), inner, min(outer, 2**31))
                self._run(LINK, self.x, np.float64(bound), stage, parents, queue=members)
            self._device.launch(FLATTEN, -(-n // THREADS), THREADS, np.int32(n), parents)
            inner, outer = outer, outer * _GROWTH
        return parents.take(members)

    def kneighbors(self, x: Array, rows: Array, k: int) -> tuple[Array, Array]:
        xp, n, x = self._xp, len(rows), x.take(rows, axis=0)
        lists = Lists(xp.full((n, k), np.inf), xp.full((n, k), -1, np.int32), self.order, xp.zeros(n, np.int32), k)
        if self._loop == "filter":
            lists.sums[:] = self._kth_bounds(x, k)
        self._run(SMALLEST, x, lists)
        return lists.found, lists.sums

    def nearest_other_component(self, seekers: neighbors.Queries, targets: neighbors.Candidates) -> tuple[Array, Array]:
        xp, n, x = self._xp, len(seekers.rows), seekers.x.take(seekers.rows, axis=0)
        answers, nodes = Answers(xp.empty(n, np.int32), xp.empty(n), seekers.limits), Candidates()
        if self._loop != "filter":
            nodes = Candidates(*(None if values is None else kdtree.ranges(self._device, values) for values in targets))
        arguments = Candidates(*targets), nodes, Candidates(None, seekers.groups, seekers.floors), answers
        if n > _GROWTH * len(seekers.limits):  # Rows start together, so a few go ahead to bring the limits down.
            self._run(CLOSEST, x, *arguments, queue=xp.arange(0, n, _GROWTH, dtype=np.int32))
        self._run(CLOSEST, x, *arguments)
        return answers.found, answers.weights

    def recall(
        self, lists: tuple[Array, Array], targets: neighbors.Candidates, found: Array, weights: Array, limits: Array
    ) -> None:
        n, k = lists[0].shape
        arguments = np.int32(n), np.int32(k), *lists, Candidates(*targets), Answers(found, weights, limits)
        self._device.launch(RECALL, -(-n // THREADS), THREADS, *arguments)

    def hopeful(self, groups: Array, found: Array, weights: Array, limits: Array, answered: bool) -> Array:
        return self._xp.flatnonzero((weights <= limits.take(groups)) & ((found >= 0) == answered)).astype(np.int32)

    def _kth_bounds(self, x: Array, k: int) -> Array:
        """Return a column of sums that k rows lie within: the k-th least of the nearest in disjoint shares of them."""
        width = tiles.tile("filter", self._device.architecture).columns
        shares = min(_SHARES_PER_NEIGHBOR * k, len(self.x) // width, 2**12)
        if shares < k:
            return np.inf
        bounds, columns = self._xp.empty((len(x), shares), np.float32), max(1, len(self.x) // (4 * width * shares))
        self._run(LEAST, x, bounds, columns=columns * width * shares, shares=shares)
        return self._xp.sort(bounds, axis=1)[:, k - 1 : k]

    def _run(
        self,
        kernel: Kernel,
        x: Array,
        *args: Any,
        queue: Array | None = None,
        columns: int | None = None,
        shares: int = 1,
        upper: bool = False,
    ) -> None:
        """Launch `kernel(pairs, tree, *args)` for the rows of `x` in `queue`, or all, and the first `columns` rows."""
        device, d, m = self._device, x.shape[1], columns or len(self.x)
        x, y = x.astype(self.x.dtype, copy=False), Rows.of(self.x)._replace(n=m)
        n, pairs = len(x if queue is None else queue), Pairs(Rows.of(x), y, self._metric, upper=upper)
        if queue is not None:
            pairs = pairs._replace(queue=queue, queue_length=self._xp.full(1, n, np.int32))
        if self._loop == "filter":
            tile = tiles.tile("filter", device.architecture)
            threads, shared, budget = tile.threads, tile.shared_bytes, sweep.TERMS_PER_LAUNCH["half"]
            packed = self._packed if x is self.x else self._source.pack(x, split=False)
            pairs = pairs._replace(packed_x=packed, packed_y=self._packed)
        else:
            threads, shared, budget = _WALK_THREADS, 0, sweep.TERMS_PER_LAUNCH["double"]
            m = m if self._tree.boxes.data is None else min(m, 256 << min(d, 30))  # A guess at the rows that one meets.
        resident = tile.resident if self._loop == "filter" else _RESIDENT_WALKS
        first = device.whole_waves(int(budget / (m * max(d, 8))) // threads, resident) * threads

        def launch(begin: int, end: int) -> None:
            part, grid = pairs._replace(begin=begin, limit=end), (-(-(end - begin) // threads), shares)
            device.launch(kernel, grid, threads, part, self._tree, *args, variant=self._loop, shared=shared)

        device.paced(n, first, resident * device.multiprocessors * threads, launch)


def index(device: Device, x: Array, metric: Metric, overwrite: bool = False) -> neighbors.Index:
    return CudaIndex(device, x, metric, overwrite)


def arrange(device: Device, x: Array) -> Array:
    narrow = x.shape[1] < _FILTER_FROM
    return kdtree.arrange(device, x) if narrow else device.xp.arange(len(x), dtype=np.int32)


def _probe_index(probe: Probe) -> tuple[CudaIndex, Array, NDArray[np.float64], np.float64]:
    """Return an index, all its positions, their sums, and a bound that leaves each row a few neighbours."""
    index = CudaIndex(probe.device, probe.upload(probe.rows(70)), SQEUCLIDEAN)
    sums = probe.sums(index.x.get(), index.x.get())
    return index, probe.upload(np.arange(70), np.int32), sums, np.median(np.sort(sums)[:, 1])


@COUNT.probed_by
def _probe_count(probe: Probe) -> None:
    index, _, sums, bound = _probe_index(probe)
    probe.expect("counts", index.count_within(bound, None, len(sums)), (sums <= bound).sum(axis=1))


@LINK.probed_by
def _probe_link(probe: Probe) -> None:
    index, everyone, sums, bound = _probe_index(probe)
    reaches = np.linalg.matrix_power(sums <= bound, len(sums))
    probe.expect("components", index.connected_components(bound, everyone), reaches.argmax(axis=1))


@SMALLEST.probed_by
def _probe_smallest(probe: Probe) -> None:
    index, everyone, sums, _ = _probe_index(probe)
    probe.expect("neighbours", index.kneighbors(index.x, everyone, 5)[1], np.sort(sums)[:, :5])


@CLOSEST.probed_by
def _probe_closest(probe: Probe) -> None:
    index, everyone, sums, _ = _probe_index(probe)
    seekers = neighbors.Queries(index.x, everyone, everyone, probe.xp.zeros(70), probe.upload(np.full(70, np.inf)))
    _, weights = index.nearest_other_component(seekers, neighbors.Candidates(index.order, everyone))
    probe.expect("closest rows", weights, np.sort(sums)[:, 1])
