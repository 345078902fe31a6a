"""The iterative methods take short integers as they are, and answer as they do for their float64 copy."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from gpuclust import PCA, FuzzyCMeans, GaussianMixture, KMeans, MiniBatchKMeans, kmeans_plusplus
from gpuclust.inputs import arrays


def integers(n, d, dtype):
    """Rows near a few directions, which span the dtype's range."""
    rng = np.random.default_rng(0)
    shares = 1 / (1 + np.exp(rng.normal(size=(n, 4)) @ rng.normal(size=(4, d))))
    low, high = (0, 1) if dtype is bool else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.rint(low + shares * (high - low)).astype(dtype)


@pytest.fixture
def at_any_size(monkeypatch):
    monkeypatch.setattr(arrays, "_FEWEST_INTEGERS", 1)
    monkeypatch.setattr(arrays, "_MOST_COPIED", 0)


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
    x = integers(n, d, dtype)
    weights = np.arange(n) % 3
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
@pytest.mark.parametrize(("n", "d"), [(601, 3), (301, 40), (30, 70)])
@pytest.mark.parametrize(
    "model",
    [
        FuzzyCMeans(3, random_state=0),
        FuzzyCMeans(3, m=1.05, init="random", max_iter=5, random_state=0),
        GaussianMixture(2, reg_covar=1.0, random_state=0),
        GaussianMixture(2, covariance_type="tied", init_params="random_from_data", reg_covar=1.0, random_state=0),
        GaussianMixture(2, covariance_type="diag", init_params="random", random_state=0),
        GaussianMixture(2, covariance_type="spherical", init_params="k-means++", random_state=0),
        PCA(2),
        PCA(2, svd_solver="full", whiten=True),
    ],
)
def test_soft_methods_and_pca_answer_as_for_float64(at_any_size, model, n, d):
    x = integers(n, d, "u1")
    floats = x.astype(np.float64)
    found = clone(model).fit(x)
    wanted = clone(model).fit(floats)
    for name in "predict", "predict_proba", "transform", "score":
        if hasattr(model, name):
            assert_allclose(getattr(found, name)(x), getattr(wanted, name)(floats), rtol=1e-9, atol=1e-12, strict=True)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "model",
    [
        KMeans(10, max_iter=5, random_state=0),
        FuzzyCMeans(3, max_iter=2, random_state=0),
        GaussianMixture(3, covariance_type="diag", max_iter=2, random_state=0),
        PCA(2),
    ],
)
def test_bytes_are_not_copied_to_float64(at_any_size, monkeypatch, model):
    monkeypatch.setattr("gpuclust.backends.numpy.soft.blocking.CHUNK_VALUES", 2**17)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    x = integers(30_000, 200, "u1")
    method = "predict" if hasattr(model, "predict") else "transform"
    getattr(model.fit(x), method)(x)  # Compiling takes memory too.
    tracemalloc.start()
    try:
        getattr(model.fit(x), method)(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < (3 if isinstance(model, KMeans) else 5) * x.nbytes  # The filter's copy takes two, and float64 eight.
