"""The medoids family against the definition of a swap."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from gpuclust.backends.protocol.metric import EUCLIDEAN, SQEUCLIDEAN, Core, Finish, Metric
from gpuclust.inputs.metrics import MANHATTAN
from tests.oracle import medoids as oracle
from tests.samples import sample

TOLERANCE = {np.float32: 1e-5, np.float64: 1e-10}


def start(backend, table, k):
    rng = np.random.default_rng(k)
    slots = rng.choice(len(table), k, replace=False).astype(np.int32)
    weights = rng.uniform(0.1, 1, len(table)).astype(table.dtype)
    return backend.linkage.fasterpam(*map(backend.asarray, (table, slots, weights))), slots, weights


def assert_priced(found, table, slots, weights):
    loss, expected = oracle.loss(table, slots, weights), oracle.changes(table, slots, weights)
    # A swap that more than doubles the loss need only be seen to be that bad.
    assert_allclose(np.minimum(found, loss), np.minimum(expected, loss), atol=TOLERANCE[table.dtype.type] * loss)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n", "k"), [(3, 2), (17, 1), (64, 2), (75, 9), (150, 70)])
def test_prices_before_and_after_swaps(backend, n, k, dtype):
    x = sample("blobs", n, 3)
    table, everyone = cdist(x, x).astype(dtype), backend.xp.arange(n, dtype=np.int32)
    search, slots, weights = start(backend, table, k)
    assert_priced(backend.to_host(search.changes(everyone)), table, slots, weights)

    swaps, after = search.swap(everyone), backend.to_host(search.slots)
    assert swaps >= np.count_nonzero(after != slots) and len(set(after)) == k
    assert search.loss() == pytest.approx(oracle.loss(table, after, weights), TOLERANCE[dtype])
    assert oracle.changes(table, after, weights).min() >= -TOLERANCE[dtype] * search.loss()
    assert_priced(backend.to_host(search.changes(everyone)), table, after, weights)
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
def test_rows_without_lines_get_the_same_prices(backend, metric, name, d, dtype, kind, k):
    """The CPU skips far clusters by the triangle inequality, which some of these metrics bend or break."""
    x = sample(kind, 203, d, dtype)
    table = cdist(x, x, name, **({"p": metric.p} if name == "minkowski" else {})).astype(dtype)
    search, slots, weights = start(backend, table, k)
    found = search.changes_of_rows(backend.asarray(x), metric, backend.xp.arange(len(x), dtype=np.int32))
    assert_priced(backend.to_host(found), table, slots, weights)


def test_only_candidates_are_swapped_in(backend):
    x = sample("normal", 90, 2)
    search, slots, _ = start(backend, cdist(x, x), 5)
    candidates = np.arange(40, 60, dtype=np.int32)
    assert search.swap(backend.asarray(candidates)) > 0
    assert set(backend.to_host(search.slots)) <= {*slots, *candidates}


def test_swaps_go_on_once_a_huge_loss_has_gone(backend):
    x = sample("blobs", 80, 2)
    x[79] = 1e30
    table = cdist(x, x)
    search, _, weights = start(backend, table, 4)
    search.swap(backend.xp.arange(80, dtype=np.int32))
    slots = backend.to_host(search.slots)
    assert 79 in slots and oracle.changes(table, slots, weights).min() >= -1e-10 * search.loss()


def test_long_lines_and_more_medoids_than_fit_on_chip(backend):
    rng = np.random.default_rng(0)
    for n, k in (9000, 3), (40, 4100):
        table, slots = rng.integers(1, 10**6, (k + 2, n)).astype(np.float64), np.arange(k, dtype=np.int32)
        table[k, : n // 2] = 0
        search = backend.linkage.fasterpam(backend.asarray(table), backend.asarray(slots), backend.xp.ones(n))
        (near, far), owner = np.sort(table[:k], axis=0)[:2], table[:k].argmin(axis=0)
        costs = [np.bincount(owner, np.clip(line, near, far) - near, k).min() for line in table[k:]]
        found = search.changes(backend.xp.arange(k, k + 2, dtype=np.int32))
        assert_array_equal(np.rint(backend.to_host(found)), costs - np.maximum(near - table[k:], 0).sum(axis=1))
