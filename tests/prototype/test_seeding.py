from unittest.mock import Mock

import numpy as np
import pytest
import sklearn.cluster
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

from gpuclust import kmeans_plusplus, use_backend
from gpuclust.backends import numpy_backend
from gpuclust.execution.chunk import Chunk
from gpuclust.execution.job import Job
from gpuclust.execution.rows import ChunkedRows
from gpuclust.progress import silent
from gpuclust.prototype.seeding import pooled
from gpuclust.prototype.seeding.plusplus import plusplus_centers, random_rows
from gpuclust.prototype.seeding.pooled import pooled_plusplus_rows
from tests.oracle.distances import reference_sums
from tests.samples import sample


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("n", "d", "dtype"), [(1100, 2, np.float32), (530, 37, np.float32), (300, 9, np.float64), (520, 17, np.float64)]
)
def test_steps_follow_the_definition(backend, n, d, dtype, weighted):
    rng = np.random.default_rng(0)
    x = sample("blobs", n, d, dtype)
    weights = rng.integers(0, 4, n) / 2 if weighted else np.ones(n)
    seeds = backend.centroids.plusplus(backend.asarray(x), backend.asarray(weights) if weighted else None, 7)
    closest = reference_sums(x, x[7:8])[:, 0]
    for _ in range(9):
        uniforms = rng.random(5)
        running = np.cumsum(closest * weights)
        drawn = seeds.draw(backend.asarray(uniforms))
        expected = np.searchsorted(running, uniforms * running[-1], side="right")
        assert_array_equal(backend.to_host(drawn), expected)
        trials = np.minimum(closest[:, None], reference_sums(x, x[expected]))
        best = (weights @ trials).argmin()
        assert backend.to_host(seeds.add_best(drawn)).tolist() == [expected[best]]
        closest = trials[:, best]


@pytest.mark.parametrize("power", [-300, -70, 70])
def test_rows_that_the_filter_cannot_square_give_the_same_seeds(power):
    x = sample("blobs", 520, 17)
    assert_array_equal(*(kmeans_plusplus(rows, 9, random_state=0)[1] for rows in (x, x * 2.0**power)))


def test_every_distinct_row_is_chosen_before_any_repeats(backend):
    x = np.repeat(sample("shifted", 6, 3, np.float32), 20, axis=0)
    centers, indices = kmeans_plusplus(x, 8, random_state=0)
    assert_array_equal(centers, x[indices])
    assert len(np.unique(centers[:6], axis=0)) == 6


def test_rows_of_no_weight_are_never_chosen(backend):
    x = sample("normal", 60, 2)
    _, indices = kmeans_plusplus(x, 20, sample_weight=np.arange(60) % 3 == 0, random_state=0)
    assert sorted(indices) == list(range(0, 60, 3))


def test_weights_whose_shares_vanish_count_as_none():
    chunk = Chunk(numpy_backend(), np.zeros((3, 1)), np.array([1e-200, 1e130, 1e-200]), 0)
    assert random_rows(chunk, 2, np.random.default_rng(0)).tolist() == [1, 1]


@pytest.mark.parametrize(("d", "dtype"), [(5, np.float64), (40, np.float32)])
def test_keeping_the_tiles_changes_no_choice(monkeypatch, d, dtype):
    x = sample("blobs", 2500, d, dtype)
    with use_backend("numpy"):
        kept = kmeans_plusplus(x, 25, random_state=0)[1]
        monkeypatch.setattr("gpuclust.backends.numpy.centroids.plusplus.can_spare", lambda n_bytes: False)
        assert_array_equal(kmeans_plusplus(x, 25, random_state=0)[1], kept)


def pooled_seeds(backend, x, k, weights=None):
    x = x if x.dtype in backend.row_dtypes else x.astype(np.float32)
    chunk = Chunk(backend, backend.asarray(x), None if weights is None else backend.asarray(weights))
    return backend.to_host(
        pooled_plusplus_rows(chunk, backend.asarray([1], np.int32), k, np.random.default_rng(0), silent)
    )


@pytest.mark.parametrize(
    ("kind", "d", "dtype"), [("lattice", 3, "f4"), ("outlier", 6, "f8"), ("blobs", 20, "f4"), ("normal", 2, "f2")]
)
def test_pooled_seeds_are_the_same_on_every_backend_and_never_repeat_a_row(backend, kind, d, dtype):
    x = sample(kind, 300, d, dtype)
    weights = np.arange(300) % 3 / 2
    chosen = pooled_seeds(backend, x, 25, weights)
    assert_array_equal(chosen, pooled_seeds(numpy_backend(), x, 25, weights))
    assert len(np.unique(x[chosen], axis=0)) == 25 and weights[chosen].all()


def test_pooled_seeds_take_every_distinct_row_before_any_repeats(backend):
    x = np.repeat(sample("shifted", 6, 3, np.float32), 20, axis=0)
    chosen = pooled_seeds(backend, x, 9)
    assert len(chosen) == 9 and len(np.unique(x[chosen[:6]], axis=0)) == 6


@pytest.mark.parametrize("d", [2, 40])
def test_pools_give_tight_groups_of_any_size_one_seed_each(d):
    rng = np.random.default_rng(d)
    groups = np.repeat(np.arange(200), np.r_[3000, 1000, rng.integers(5, 100, 198)])
    x = 1e4 * rng.normal(size=(200, d))[groups] + rng.normal(size=(len(groups), d))
    assert len(set(groups[pooled_seeds(numpy_backend(), x, 200)])) == 200


@pytest.mark.parametrize(("kind", "d"), [("normal", 2), ("normal", 30), ("blobs", 8)])
def test_pooled_seeds_cost_no_more_than_scikit_learns_in_a_few_passes(monkeypatch, kind, d):
    x = sample(kind, 6000, d)
    passes = Mock(wraps=pooled._squared_distances)
    monkeypatch.setattr(pooled, "_squared_distances", passes)
    ours = plusplus_centers(ChunkedRows.place(Job(x, 0), x), 256, np.random.default_rng(0))
    theirs, _ = sklearn.cluster.kmeans_plusplus(x, 256, random_state=0)
    assert cdist(x, ours, "sqeuclidean").min(axis=1).sum() <= cdist(x, theirs, "sqeuclidean").min(axis=1).sum()
    assert 4 <= passes.call_count <= 8
