"""K-means takes short integers as they are, and answers as it does for their float64 copy."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust import KMeans, MiniBatchKMeans, kmeans_plusplus
from gpuclust.data import arrays


def integers(n, d, dtype):
    """Rows near a few directions, which span the dtype's range."""
    rng = np.random.default_rng(0)
    shares = 1 / (1 + np.exp(rng.normal(size=(n, 4)) @ rng.normal(size=(4, d))))
    low, high = (0, 1) if dtype is bool else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.rint(low + shares * (high - low)).astype(dtype)


@pytest.fixture
def at_any_size(monkeypatch):
    monkeypatch.setattr(arrays, "_FEWEST_INTEGERS", 1)


@pytest.mark.parametrize(
    ("dtype", "n", "d", "k"),
    [
        ("u1", 3001, 3, 20),
        ("u1", 3001, 70, 5),
        ("u1", 2001, 401, 50),
        ("u1", 900, 9, 130),
        (bool, 999, 33, 4),
        ("i2", 1001, 21, 3),
    ],
)
def test_the_answers_are_those_of_float64(at_any_size, dtype, n, d, k):
    x, weights = integers(n, d, dtype), np.arange(n) % 3
    floats = x.astype(np.float64)
    for options in {}, {"sample_weight": weights}:
        found, wanted = (KMeans(k, random_state=0).fit(rows, **options) for rows in (x, floats))
        assert_array_equal(found.cluster_centers_, wanted.cluster_centers_, strict=True)
        assert_array_equal(found.labels_, wanted.labels_)
        assert found.inertia_ == wanted.inertia_
    assert_array_equal(found.predict(x), wanted.labels_)
    assert_allclose(found.transform(x), wanted.transform(floats), rtol=1e-9, strict=True)
    assert found.score(x) == wanted.score(floats)


def test_the_other_ways_to_kmeans(at_any_size, backend):
    x = integers(200, 5, "u1")
    for fit in (
        lambda rows: kmeans_plusplus(rows, 3, random_state=0)[0],
        lambda rows: MiniBatchKMeans(3, batch_size=50, random_state=0).partial_fit(rows).cluster_centers_,
        lambda rows: KMeans(3, init=lambda x, k, random_state: abs(x[:k] - 200), n_init=1).fit(rows).cluster_centers_,
    ):
        assert_array_equal(fit(x), fit(x.astype(np.float64)), strict=True)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_bytes_are_not_copied_to_float64(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    x, model = integers(30_000, 200, "u1"), KMeans(10, max_iter=5, random_state=0)
    model.fit(x).predict(x)  # Compiling takes memory too.
    tracemalloc.start()
    try:
        model.fit(x).predict(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 3 * x.nbytes  # The filter's copy takes two.
