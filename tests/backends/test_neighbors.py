"""The searches of an index, against the full matrix of reference sums."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse.csgraph import connected_components

from gpuclust.backends import cuda_backend, numpy_backend
from gpuclust.backends.cuda.runtime.launch import Device
from gpuclust.backends.numpy import tuning
from gpuclust.backends.numpy.neighbors import kdtree, knn
from gpuclust.backends.protocol.metric import SQEUCLIDEAN
from gpuclust.backends.protocol.neighbors import Candidates, Queries
from tests.marks import also_on_device
from tests.oracle.distances import reference_sums
from tests.samples import KINDS, sample

NEVER = 2**63 - 1


class Searches:
    """Runs each search, and checks it."""

    def __init__(self, backend, x):
        self.host, self.up, self.index = (
            backend.to_host,
            backend.asarray,
            backend.neighbors.index(backend.asarray(x), SQEUCLIDEAN),
        )
        self.order, self.n, self.rng = self.host(self.index.order), len(x), np.random.default_rng(0)
        assert_array_equal(np.sort(self.order), np.arange(self.n))
        assert_array_equal(self.host(self.index.x), x[self.order])
        self.sums, self.rows = reference_sums(x[self.order], x[self.order]), np.arange(self.n, dtype=np.int32)

    def bound(self, k):
        """Return a sum that occurs, and that leaves a row about k others."""
        return float(np.sort(np.sort(self.sums)[:, min(k, self.n - 1)])[self.n // 2])

    def count_within(self, bound):
        within, weights = self.sums <= bound, self.rng.integers(-2, 2**40, self.n)
        assert_array_equal(self.host(self.index.count_within(bound, None, NEVER)), within.sum(axis=1))
        assert_array_equal(self.host(self.index.count_within(bound, self.up(weights), NEVER)), within @ weights)
        assert_array_equal(
            self.host(self.index.count_within(bound, None, 4)).clip(max=4), within.sum(axis=1).clip(max=4)
        )

    def connected_components(self, bound):
        members = self.rows[(self.rng.random(self.n) < 0.8) | (self.rows == 0)]
        parts = connected_components(self.sums[np.ix_(members, members)] <= bound)[1]
        firsts = members[np.unique(parts, return_index=True)[1]]
        assert_array_equal(self.host(self.index.connected_components(bound, self.up(members))), firsts[parts])

    def smallest(self, k):
        wanted = np.lexsort((np.broadcast_to(self.order, self.sums.shape), self.sums))[:, :k]
        found, sums = self.index.kneighbors(self.index.x, self.up(self.rows), wanted.shape[1])
        assert_array_equal(self.host(found), wanted)
        assert_array_equal(self.host(sums), np.take_along_axis(self.sums, wanted, axis=1))

    def closest(self):
        groups, floors = self.rows * 3 // self.n, self.rng.choice([0, self.bound(3)], self.n)
        weights = np.maximum(self.sums, np.maximum(floors, floors[:, None]))
        weights[groups == groups[:, None]] = np.inf
        best, limits = weights.min(axis=1), self.up(np.full(3, np.inf))
        own = self.up(groups), self.up(floors)
        answers = self.index.nearest_other_component(
            Queries(self.index.x, self.up(self.rows), *own, limits), Candidates(self.index.order, *own)
        )
        found, least = map(self.host, answers)
        assert_array_equal(self.host(limits), [best[groups == group].min() for group in range(3)])
        assert (found[best == self.host(limits)[groups]] >= 0).all() and (least <= best).all()
        wanted = np.where(weights == best[:, None], self.order, self.n).argmin(axis=1)
        assert_array_equal(found[found >= 0], wanted[found >= 0])
        assert_array_equal(least[found >= 0], best[found >= 0])

    def all(self):
        for bound in self.bound(2), self.bound(self.n // 3):
            self.count(bound)
            self.link(bound)
        self.smallest(6)
        self.closest()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("d", "dtype"), [(2, np.float64), (3, np.float32), (6, np.float64), (24, np.float32)])
def test_every_search_is_exact(backend, kind, d, dtype):
    Searches(backend, sample(kind, 400 if backend.name == "numpy" else 140, d, dtype)).all()


@pytest.mark.parametrize("n", [3, 16, 17, 32, 33, 65])
def test_ragged_tiles_and_empty_nodes(backend, n):
    searches = Searches(backend, sample("normal", n, 2))
    searches.all()
    searches.smallest(n)
    searches.count(np.inf)


def test_a_deep_tree_linked_in_several_stages(backend):
    searches = Searches(backend, sample("blobs", 1100, 2))
    searches.link(searches.bound(4))
    searches.closest()


def test_wide_rows_in_shares_and_samples(backend):
    searches = Searches(backend, sample("blobs", 300, 24 if backend.name == "cuda" else 300, np.float32))
    searches.smallest(2)
    searches.count(searches.bound(200))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("kind", "boxed"), [("blobs", True), ("normal", False)])
def test_the_cpus_filter_runs_with_boxes_where_they_prune(kind, boxed, dtype):
    searches = Searches(numpy_backend(), sample(kind, 1300, 24, dtype))
    assert searches.index._loop.is_filter() and bool(searches.index._tree.boxes.size) == boxed
    searches.all()


def test_many_threads_and_a_full_log(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "5")
    monkeypatch.setattr(tuning, "LEAST_WORK_PER_TASK", 1e3)
    monkeypatch.setattr(tuning, "LEAST_WORK_PER_EXTRA_TASK", 30 * 1e3)
    monkeypatch.setattr(tuning, "LEAST_WORK_PER_WORKER", 1e3)
    monkeypatch.setattr(tuning, "LEAST_WORK_PER_RANGE", 8 * 1e3)
    monkeypatch.setattr(kdtree, "_SUBTREE_VALUES", 400)
    monkeypatch.setattr(knn, "_LOG", 0)
    for kind, d, dtype in ("blobs", 2, np.float64), ("lattice", 2, np.float64), ("lattice", 24, np.float32):
        Searches(numpy_backend(), sample(kind, 1200, d, dtype)).all()


@pytest.mark.parametrize(("kind", "d"), [("blobs", 2), ("lattice", 2), ("lattice", 24), ("outlier", 24)])
def test_long_lists(monkeypatch, kind, d):
    monkeypatch.setattr(knn, "_LOG", 0)
    searches = Searches(numpy_backend(), sample(kind, 700, d))
    for k in 33, 67, 300, 700:
        searches.smallest(k)


def test_the_tree_is_compact_beside_a_far_outlier(backend):
    x = np.random.default_rng(0).random((2048, 2)) + 1.7e9
    x[5] = 1e15
    leaves = x[backend.to_host(backend.neighbors.arrange(backend.asarray(x)))].reshape(-1, 32, 2)
    assert np.median(np.ptp(leaves, axis=1).sum(axis=1)) < 0.35  # Squares would give 0.25, and no order 1.9.


@pytest.mark.parametrize(
    ("kind", "d", "loop"),
    [
        ("normal", 2, "Walk<float, true>"),
        ("normal", 9, "Walk<float, false>"),
        ("normal", 24, "Filter"),
        ("far_groups", 24, "Walk"),
    ],
)
@also_on_device
def test_the_gpu_picks_its_loop_and_cuts_long_work(gpu, monkeypatch, kind, d, loop):
    searches = Searches(cuda_backend(), sample(kind, 260, d, np.float32))
    monkeypatch.setattr(Device, "whole_waves", lambda self, blocks, resident: 1)  # The first launch is one block.
    gpu.forget_traffic()
    searches.smallest(3)
    assert sum(name.startswith(f"smallest<{loop}") for name in gpu.launches) == 2
