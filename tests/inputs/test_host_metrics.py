import numpy as np
import pytest
import scipy.cluster.hierarchy
import scipy.sparse
import sklearn.cluster
import sklearn.metrics
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import distance

import gpuclust as gc
from tests.samples import sample

X = abs(sample("blobs", 60, 4))
SPARSE, GROUPS = scipy.sparse.csc_array(np.where(X > 2, X, 0)), np.arange(60) % 3


@pytest.mark.parametrize("metric", ["canberra", "braycurtis", "seuclidean", "jensenshannon", distance.cityblock])
def test_metrics_without_a_core(metric):
    matrix = distance.squareform(distance.pdist(X, metric))
    across, eps = distance.cdist(X[:9], X[9:], metric), np.quantile(matrix, 0.08)
    assert_allclose(gc.pairwise_distances(X, metric=metric), matrix)
    assert_allclose(gc.pdist(X, metric), distance.pdist(X, metric))
    assert_array_equal(gc.pairwise_distances_argmin_min(X[:9], X[9:], metric=metric)[0], across.argmin(axis=1))
    assert_allclose(gc.linkage(X, "average", metric), scipy.cluster.hierarchy.linkage(X, "average", metric))
    expected = sklearn.metrics.silhouette_samples(matrix, GROUPS, metric="precomputed")
    assert_allclose(gc.silhouette_samples(X, GROUPS, metric=metric), expected)
    assert_array_equal(gc.HDBSCAN(metric=metric).fit_predict(X), gc.HDBSCAN(metric="precomputed").fit_predict(matrix))

    model = gc.DBSCAN(eps, metric=metric).fit(X)
    assert_array_equal(model.labels_, sklearn.cluster.DBSCAN(eps, metric="precomputed").fit_predict(matrix))
    assert_array_equal(model.components_, X[model.core_sample_indices_])
    with pytest.raises(ValueError, match="predict needs one of the built-in metrics"):
        model.predict(X)


def test_agglomerative_clustering_under_a_rarer_name():
    ours, theirs = (
        home.AgglomerativeClustering(4, metric="canberra", linkage="average") for home in (gc, sklearn.cluster)
    )
    assert_array_equal(ours.fit_predict(X), theirs.fit_predict(X))


def test_a_function_may_compare_words_and_go_below_zero():
    assert gc.pdist(["a", "abc", "ab"], lambda a, b, sign: sign * abs(len(a) - len(b)), sign=-1).tolist() == [
        -2,
        -1,
        -1,
    ]


def test_boolean_metrics_ask_only_whether_a_value_is_zero():
    assert_allclose(gc.pairwise_distances([[2, 0, 5], [7, 1, 0]], metric="dice")[0, 1], 0.5)


def test_a_rarer_metric_still_refuses_nan():
    with pytest.raises(ValueError, match="NaN at row 1, column 0"):
        gc.pairwise_distances([[1.0], [np.nan]], metric="canberra")


def test_sparse_rows_give_what_dense_rows_do():
    for call in (
        gc.pairwise_distances,
        lambda x: gc.pairwise_distances_argmin_min(x, x[:5]),
        lambda x: gc.silhouette_samples(x, GROUPS),
        lambda x: gc.PCA(2).fit(x).transform(x),
        lambda x: gc.KernelPCA(2, kernel="rbf", gamma=0.01).fit(x).transform(x),
    ):
        assert_allclose(call(SPARSE), call(SPARSE.toarray()), atol=1e-12)


def test_a_silhouettes_sample_is_drawn_before_anything_is_made_dense():
    options = {"sample_size": 20, "random_state": 0}
    expected = pytest.approx(gc.silhouette_score(SPARSE.toarray(), GROUPS, **options))
    assert gc.silhouette_score(SPARSE, GROUPS, **options) == expected
    assert gc.silhouette_score(SPARSE.toarray(), GROUPS, metric=distance.euclidean, **options) == expected
    too_large = scipy.sparse.eye_array(200_000)
    assert gc.silhouette_score(too_large, np.arange(200_000) % 2, **options) == pytest.approx(0)


def test_rows_given_twice_count_once_towards_a_learned_metric():
    expected = distance.squareform(distance.pdist(X, "mahalanobis"))
    assert_allclose(gc.pairwise_distances(X, X, "mahalanobis"), expected)


def test_nan_euclidean():
    x = np.where(X > 7, np.nan, X)
    x[0] = np.nan
    expected = sklearn.metrics.nan_euclidean_distances(x)
    assert_allclose(gc.pairwise_distances(x, metric="nan_euclidean"), expected, atol=1e-6)


def test_scikit_learns_options():
    assert_allclose(
        gc.pdist(X, "mahalanobis", V=np.cov(X[:30].T)),
        distance.pdist(X, "mahalanobis", VI=np.linalg.inv(np.cov(X[:30].T))),
    )
    assert gc.pairwise_distances_argmin_min([[0]], [[3]], metric_kwargs={"squared": True})[1] == 9
    assert_allclose(gc.pairwise_distances(X, X[:5], Y_norm_squared=(X[:5] ** 2).sum(axis=1)), distance.cdist(X, X[:5]))
