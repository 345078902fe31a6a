"""Sparse rows stay sparse, and get the answers that they would get if they were dense."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import gpuclust
from gpuclust import DBSCAN, HDBSCAN
from gpuclust.inputs.dissimilarity import DenseRows, SparseRows
from gpuclust.neighbors.points import Points

CASES = [("euclidean", True), ("euclidean", False), ("manhattan", True), ("cosine", False)]


def documents(n, whole, width=600, seed=0):
    """Rows that mostly draw their columns from one of six topics. Whole numbers make many sums tie."""
    rng, rows = np.random.default_rng(seed), np.repeat(np.arange(n), 12)
    columns = np.where(rng.random(len(rows)) < 0.9, rows % 6 * 8 + rng.integers(8, size=len(rows)), rows * 7 % width)
    values = rng.integers(1, 3, len(rows)) if whole else rng.random(len(rows))
    return sparse.coo_array((values, (rows, columns)), (n, width))


def assert_same_searches(x, metric, k):
    """The sums of the sparse index are the dense one's to the last bit."""
    points, dense = (
        Points.of(given).indexed for given in (SparseRows(metric, {}, x), DenseRows(metric, {}, x.toarray()))
    )
    (listed, sums), (dense_listed, dense_sums) = points.nearest(k), map(dense.by_row, dense.nearest(k))
    assert_array_equal(listed, dense.rows[dense_listed])
    assert_array_equal(sums, dense_sums)
    bound = np.sort(sums[:, 5])[len(sums) // 2]
    assert_array_equal(
        points.index.count_within(bound, None, 999), dense.by_row(dense.index.count_within(bound, None, 999))
    )


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_searches(metric, whole):
    assert_same_searches(documents(200, whole), metric, 60)


@pytest.mark.parametrize(("metric", "whole"), CASES)
def test_clusters_and_predictions_in_either_form(metric, whole, tmp_path):
    x, new = documents(240, whole), documents(50, whole, seed=1)
    eps = gpuclust.suggest_eps(x, metric=metric).candidates[0].eps
    for make in lambda: DBSCAN(eps, metric=metric), lambda: HDBSCAN(8, 4, metric=metric, store_centers="centroid"):
        model, dense = make().fit(x), make().fit(x.toarray())
        assert_array_equal(model.labels_, dense.labels_)
        assert model.labels_.max() > 0
        gpuclust.save(model, tmp_path / "model.npz")
        for fitted in model, dense, gpuclust.load(tmp_path / "model.npz"):
            for rows in new, new.toarray():
                assert_array_equal(fitted.predict(rows), dense.predict(new.toarray()))


def test_a_large_common_column_leaves_the_filter_in_doubt():
    x = sparse.hstack([documents(100, True), np.full((100, 1), 1e9)])
    assert_same_searches(x, "euclidean", 6)
    assert_array_equal(DBSCAN(5).fit_predict(x), DBSCAN(5).fit_predict(x.toarray()))


def test_weights():
    x, weights = documents(240, True), np.random.default_rng(0).choice([-1, 0.5, 2], 240)
    found, wanted = (DBSCAN(5).fit(rows, sample_weight=weights) for rows in (x, x.toarray()))
    assert_array_equal(found.labels_, wanted.labels_)
    assert 0 < len(found.core_sample_indices_) == len(wanted.core_sample_indices_) < 240


def test_nearest_borders_do_not_depend_on_the_order():
    x, order = documents(240, True).tocsr(), np.random.default_rng(0).permutation(240)
    first, second = (DBSCAN(5, min_samples=4, border="nearest").fit_predict(rows) for rows in (x, x[order]))
    assert len(set(zip(first[order], second, strict=True))) == len(set(first)) > 2


def test_memory_follows_the_filled_cells():
    x = documents(1000, False, width=100_000)
    DBSCAN(0.2, metric="cosine").fit(x)
    tracemalloc.start()
    model = DBSCAN(0.2, metric="cosine").fit(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6 and sparse.issparse(model.components_)


@pytest.mark.parametrize(
    ("value", "message"), [(0, "all zeros at row 3"), (np.nan, "NaN at row 3"), (1e200, "Rescale")]
)
def test_bad_rows(value, message):
    x = documents(20, False)
    x.data[x.row == 3] = value
    with pytest.raises(ValueError, match=message):
        DBSCAN(metric="cosine").fit(x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_neighbour_functions(dtype):
    x = documents(150, whole=True).astype(dtype)
    for function, size in (gpuclust.radius_counts, 6), (gpuclust.k_distances, [1, 7]), (gpuclust.nearest_neighbors, 4):
        ours, dense = np.asarray(function(x, size)), np.asarray(function(x.toarray(), size))
        assert_array_equal(ours, dense, strict=True)
