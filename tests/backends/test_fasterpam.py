"""FasterPAM's primitives against the definition of a swap."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from gpuclust.backends.protocol.metric import EUCLIDEAN, SQEUCLIDEAN, Core, Finish, Metric
from gpuclust.inputs.metrics.definitions import MANHATTAN
from tests.oracle import medoids as oracle
from tests.samples import sample

TOLERANCE = {np.float32: 1e-5, np.float64: 1e-10}


def start(backend, distances, k):
    rng = np.random.default_rng(k)
    medoids = rng.choice(len(distances), k, replace=False).astype(np.int32)
    weights = rng.uniform(0.1, 1, len(distances)).astype(distances.dtype)
    return backend.linkage.medoid_search(*map(backend.asarray, (distances, medoids, weights))), medoids, weights


def assert_loss_changes(found, distances, medoids, weights):
    loss = oracle.loss(distances, medoids, weights)
    expected = oracle.changes(distances, medoids, weights)
    # A swap that more than doubles the loss need only be seen to be that bad.
    assert_allclose(np.minimum(found, loss), np.minimum(expected, loss), atol=TOLERANCE[distances.dtype.type] * loss)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n", "k"), [(3, 2), (17, 1), (64, 2), (75, 9), (150, 70)])
def test_loss_changes_before_and_after_swaps(backend, n, k, dtype):
    x = sample("blobs", n, 3)
    distances = cdist(x, x).astype(dtype)
    everyone = backend.xp.arange(n, dtype=np.int32)
    search, medoids, weights = start(backend, distances, k)
    assert_loss_changes(backend.to_host(search.loss_changes(everyone)), distances, medoids, weights)

    n_swaps = search.swap(everyone)
    after = backend.to_host(search.medoids)
    assert n_swaps >= np.count_nonzero(after != medoids)
    assert len(set(after)) == k
    assert search.loss() == pytest.approx(oracle.loss(distances, after, weights), TOLERANCE[dtype])
    assert oracle.changes(distances, after, weights).min() >= -TOLERANCE[dtype] * search.loss()
    assert_loss_changes(backend.to_host(search.loss_changes(everyone)), distances, after, weights)
    assert search.swap(everyone) == 0


@pytest.mark.parametrize(
    ("metric", "name", "d", "dtype"),
    [
        (EUCLIDEAN, "euclidean", 2, np.float32),
        (EUCLIDEAN, "euclidean", 9, np.float64),
        (EUCLIDEAN, "euclidean", 40, np.float32),
        (SQEUCLIDEAN, "sqeuclidean", 1, np.float64),
        (MANHATTAN, "cityblock", 2, np.float32),
        (Metric(Core.POWER, Finish.ROOT, 0.3), "minkowski", 2, np.float64),
    ],
)
@pytest.mark.parametrize(("kind", "k"), [("blobs", 1), ("blobs", 7), ("normal", 25)])
def test_computed_distances_give_the_same_loss_changes(backend, metric, name, d, dtype, kind, k):
    """The CPU skips far clusters by the triangle inequality, which some of these metrics bend or break."""
    x = sample(kind, 203, d, dtype)
    distances = cdist(x, x, name, **({"p": metric.p} if name == "minkowski" else {})).astype(dtype)
    search, medoids, weights = start(backend, distances, k)
    found = search.loss_changes_of_rows(backend.asarray(x), metric, backend.xp.arange(len(x), dtype=np.int32))
    assert_loss_changes(backend.to_host(found), distances, medoids, weights)


def test_only_candidates_are_swapped_in(backend):
    x = sample("normal", 90, 2)
    search, medoids, _ = start(backend, cdist(x, x), 5)
    candidates = np.arange(40, 60, dtype=np.int32)
    assert search.swap(backend.asarray(candidates)) > 0
    assert set(backend.to_host(search.medoids)) <= {*medoids, *candidates}


def test_swaps_go_on_once_a_huge_loss_has_gone(backend):
    x = sample("blobs", 80, 2)
    x[79] = 1e30
    distances = cdist(x, x)
    search, _, weights = start(backend, distances, 4)
    search.swap(backend.xp.arange(80, dtype=np.int32))
    medoids = backend.to_host(search.medoids)
    assert 79 in medoids and oracle.changes(distances, medoids, weights).min() >= -1e-10 * search.loss()


def test_many_rows_and_more_medoids_than_fit_on_chip(backend):
    rng = np.random.default_rng(0)
    for n, k in (9000, 3), (40, 4100):
        distances = rng.integers(1, 10**6, (k + 2, n)).astype(np.float64)
        medoids = np.arange(k, dtype=np.int32)
        distances[k, : n // 2] = 0
        search = backend.linkage.medoid_search(backend.asarray(distances), backend.asarray(medoids), backend.xp.ones(n))
        d_nearest, d_second = np.sort(distances[:k], axis=0)[:2]
        nearest = distances[:k].argmin(axis=0)
        rises = np.clip(distances[k:], d_nearest, d_second) - d_nearest
        removal_losses = [np.bincount(nearest, rise, k).min() for rise in rises]
        gains = np.maximum(d_nearest - distances[k:], 0).sum(axis=1)
        found = search.loss_changes(backend.xp.arange(k, k + 2, dtype=np.int32))
        assert_array_equal(np.rint(backend.to_host(found)), removal_losses - gains)
