"""Ward, centroid and median linkage on centres: each cluster's nearest, and the generic algorithm.

`kernels/linkage/centroid_nn.cu` defines the dissimilarity of two clusters, and describes the search.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuclust.backends.centroid_clusters import ClusterCenters
from gpuclust.backends.cuda import tuning
from gpuclust.backends.cuda.linkage.generic_linkage import generic_linkage
from gpuclust.backends.cuda.neighbors import kdtree
from gpuclust.backends.cuda.neighbors.searches import NARROW_FEATURES, TRAVERSAL_THREADS, traversal_variant
from gpuclust.backends.cuda.pairwise.dot_filter import FilterSource
from gpuclust.backends.cuda.pairwise.sweep import Queue, Sweep
from gpuclust.backends.cuda.pairwise.tiles import FILTER
from gpuclust.backends.cuda.runtime.arguments import Int32, MetricCodes, Pairs, Pointer, RowsView
from gpuclust.backends.cuda.runtime.launch import Device, Kernel, Probe
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.linkage import Merges, Method
from gpuclust.backends.protocol.metric import SQEUCLIDEAN

# Centres are always float64.
_SWEEPS = ("square/double", *FILTER)
_TRAVERSALS = tuple(traversal_variant(double=True, narrow=narrow) for narrow in (True, False))
GUESS_NEAREST = Kernel("linkage/centroid_nn.cu", "guess_nearest", _SWEEPS)
VERIFY_NEAREST = Kernel("linkage/centroid_nn.cu", "verify_nearest", (*_SWEEPS, *_TRAVERSALS))
MERGE_CLOSEST = Kernel("linkage/centroid_nn.cu", "merge_closest_centers")

_FIRST_LAUNCH_ROWS = 2**17  # Later launches are sized by the time taken, so that Ctrl-C is heard.


class CenterArrays(NamedTuple):
    anchors: Pointer
    offsets: Pointer
    offset_rows: Pointer
    sizes: Pointer
    features: Int32
    method: Int32

    @classmethod
    def of(cls, centers: ClusterCenters) -> CenterArrays:
        anchors, offsets, offset_rows, sizes, method = centers
        return cls(anchors, offsets, offset_rows, sizes, anchors.shape[1], method)


class CenterSearch(NamedTuple):
    centers: CenterArrays
    inverse_sizes: Pointer
    node_inverse_sizes: Pointer
    nearest: Pointer
    dissimilarities: Pointer
    doubtful: Pointer
    n_doubtful: Pointer


def nearest_clusters(device: Device, centers: ClusterCenters, queries: Array) -> tuple[Array, Array]:
    """Return the nearest to each of the rising `queries`, and their dissimilarity."""
    xp, anchors = device.xp, centers.anchors
    m, d = anchors.shape
    inverse_sizes = (1 / centers.sizes if centers.method == Method.WARD else xp.ones(m)).astype(np.float32)
    queue = Queue(queries, xp.full(1, len(queries), np.int32))
    doubtful = Queue.empty(device, len(queries))
    search = CenterSearch(
        centers=CenterArrays.of(centers),
        inverse_sizes=inverse_sizes,
        node_inverse_sizes=None,
        nearest=xp.zeros(m, np.int32),
        dissimilarities=xp.full(m, np.inf),
        doubtful=doubtful.rows,
        n_doubtful=doubtful.length,
    )
    if d < tuning.INDEX_FILTER_FEATURES:  # `Neighbors.arrange` has then put the centres in a tree's order.
        _traverse(device, anchors, queue, search._replace(node_inverse_sizes=kdtree.ranges(device, inverse_sizes)))
    else:
        sweep = Sweep.plan(GUESS_NEAREST, FilterSource(device, anchors), anchors, SQEUCLIDEAN)
        sweep.run(GUESS_NEAREST, search, queue=queue)
        sweep.run(VERIFY_NEAREST, kdtree.KDTree(), search, queue=doubtful)
    return search.nearest[queries], search.dissimilarities[queries]


def merge_closest_centers(
    device: Device, centers: ClusterCenters, nearest: Array, dissimilarities: Array, count: int
) -> Merges:
    arrays = CenterArrays.of(centers)
    values_each = 2 * arrays.features  # An anchor and an offset.
    return generic_linkage(device, MERGE_CLOSEST, arrays, values_each, nearest, dissimilarities, count)


def _traverse(device: Device, anchors: Array, queue: Queue, search: CenterSearch) -> None:
    rows = RowsView.of(anchors)
    tree = kdtree.KDTree(RowsView.of(kdtree.ranges(device, anchors)), kdtree.depth_for(len(anchors)))
    pairs = Pairs(rows, rows, MetricCodes(*SQEUCLIDEAN), queue=queue.rows, queue_length=queue.length)
    variant = traversal_variant(double=True, narrow=rows.features <= NARROW_FEATURES)

    def launch(begin: int, end: int) -> None:
        grid = -(-(end - begin) // TRAVERSAL_THREADS)
        part = pairs._replace(begin=begin, limit=end)
        device.launch(VERIFY_NEAREST, grid, TRAVERSAL_THREADS, part, tree, search, variant=variant)

    device.paced(len(queue.rows), _FIRST_LAUNCH_ROWS, device.multiprocessors * TRAVERSAL_THREADS, launch)


def _probe_centers(probe: Probe) -> tuple[ClusterCenters, NDArray[np.float64]]:
    """Return single rows as Ward's clusters, and the matrix of their dissimilarities: infinite on the diagonal."""
    n = 40
    x = probe.rows(n).astype(np.float64)
    storage = probe.upload(np.pad(x, ((0, 1), (0, 0))))
    offset_rows = probe.upload(np.full(n, n), np.int32)
    centers = ClusterCenters(storage[:n], storage, offset_rows, probe.upload(np.ones(n)), Method.WARD)
    return centers, probe.sums(x, x) + np.diag(np.full(n, np.inf))


@VERIFY_NEAREST.probed_by
def _probe_nearest_clusters(probe: Probe) -> None:
    centers, matrix = _probe_centers(probe)
    _, least = nearest_clusters(probe.device, centers, probe.upload(np.arange(len(matrix)), np.int32))
    probe.expect("nearest centres", least, matrix.min(axis=1))


@MERGE_CLOSEST.probed_by
def _probe_merge_closest(probe: Probe) -> None:
    centers, matrix = _probe_centers(probe)
    nearest = probe.upload(matrix.argmin(axis=1), np.int32)
    least = probe.upload(matrix.min(axis=1))
    merges = merge_closest_centers(probe.device, centers, nearest, least, len(matrix) - 1)
    # Ward's dissimilarities add up to twice the sum of squares, however the ties are broken.
    wanted = 2 * np.triu(matrix, 1).sum() / len(matrix)
    probe.expect("merges", merges.dissimilarities.get().sum(), wanted, tolerance=1e-12)
