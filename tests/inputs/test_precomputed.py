"""Matrices of distances that the user has computed."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import cosine_similarity, rbf_kernel
from sklearn.neighbors import kneighbors_graph

import gpuclust as gc
from gpuclust.execution.job import Job
from gpuclust.inputs.precomputed import is_distance_matrix, place_graph, place_matrix

GROUPS = np.arange(60) % 3
X = np.random.default_rng(0).normal(size=(60, 32)) + 8 * np.eye(32)[GROUPS]


def by_products(x):
    """Euclidean distances as PyTorch finds them, with the root of an error on the diagonal."""
    squares = np.square(x).sum(axis=1)
    return np.sqrt(np.maximum(squares[:, None] - 2 * x @ x.T + squares, 0))


ROUNDED = {
    "cosine": (1 - cosine_similarity(X), cdist(X, X, "cosine")),
    "float32 cosine": (1 - cosine_similarity(X.astype("f4")), cdist(X, X, "cosine")),
    "float32 cosine, widened": (1 - cosine_similarity(X.astype("f4")).astype("f8"), cdist(X, X, "cosine")),
    "correlation": (1 - np.corrcoef(X), cdist(X, X, "correlation")),
    "float32 products": (by_products(X.astype("f4")), cdist(X, X)),
}
NEED_EVERY_DISTANCE = {
    "agglomerative": lambda d: gc.AgglomerativeClustering(3, metric="precomputed", linkage="average").fit(d).labels_,
    "divisive": lambda d: gc.DivisiveClustering(3, metric="precomputed").fit(d).labels_,
    "medoids": lambda d: gc.KMedoids(3, "precomputed", random_state=0).fit(d).predict(d),
    "linkage": lambda d: gc.linkage(d, "complete", "precomputed"),
    "silhouette": lambda d: gc.silhouette_samples(d, GROUPS, metric="precomputed"),
}
SEARCH = {
    "hdbscan": lambda d: gc.HDBSCAN(metric="precomputed").fit(d).labels_,
    "dbscan": lambda d: gc.DBSCAN(float(np.quantile(d, 0.2)), metric="precomputed").fit(d).labels_,
    "neighbours": lambda d: gc.nearest_neighbors(d, 3, metric="precomputed").indices,
}


@pytest.mark.parametrize("name", ROUNDED)
def test_rounding_is_tolerated(name):
    rounded, clean = ROUNDED[name]
    before = rounded.copy()
    assert rounded.diagonal().any()
    for method, call in (NEED_EVERY_DISTANCE | SEARCH).items():
        assert_allclose(call(rounded), call(clean), rtol=1e-4, err_msg=method)
    assert is_distance_matrix(rounded)
    assert_array_equal(rounded, before)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("n_others", [0, 3])
def test_rounding_is_tolerated_where_most_rows_are_equal(dtype, n_others):
    noise = np.random.default_rng(0).integers(-2, 3, (60, 60)) * np.finfo(dtype).eps
    x = X[np.minimum(np.arange(60), n_others)]
    matrix = (cdist(x, x, "cosine") + noise).astype(dtype)
    assert place_matrix(Job(matrix, work=0), matrix, square=True, symmetric=True).min() == 0


def test_tiny_points_are_not_taken_for_distances():
    assert not is_distance_matrix(1e-9 * X[:32].astype("f4"))


def test_rounding_is_set_to_zero(backend):
    matrix = np.array([[3e-16, -2e-16, 1], [-2e-16, -4e-16, 1], [1, 1 + 1e-7, 0]])
    placed = place_matrix(Job(matrix, work=0), backend.asarray(matrix), square=True, symmetric=True)
    assert_array_equal(backend.to_host(placed), [[0, 0, 1], [0, 0, 1], [1, 1 + 1e-7, 0]])


def test_a_clean_matrix_is_not_copied():
    matrix = cdist(X, X)
    assert place_matrix(Job(matrix, work=0), matrix, square=True, symmetric=True) is matrix


@pytest.mark.parametrize("method", NEED_EVERY_DISTANCE)
@pytest.mark.parametrize("matrix", [cosine_similarity(X), rbf_kernel(X), X @ X.T], ids=["cosine", "rbf", "products"])
def test_similarities_are_refused(method, matrix):
    with pytest.raises(ValueError, match="similarit"):
        NEED_EVERY_DISTANCE[method](matrix)


@pytest.mark.parametrize("method", SEARCH)
def test_a_search_refuses_similarities(method):
    with pytest.raises(ValueError, match="similarity"):
        SEARCH[method](rbf_kernel(X))


def test_rounding_in_condensed_and_sparse_distances():
    matrix = cdist(X[np.arange(60) % 59], X[np.arange(60) % 59])
    rounded = np.where(matrix == 0, -2e-16, matrix)
    upper = np.triu_indices(60, 1)
    assert_array_equal(gc.linkage(rounded[upper], "average"), gc.linkage(matrix[upper], "average"))
    assert_array_equal(SEARCH["hdbscan"](scipy.sparse.csr_array(rounded)), SEARCH["hdbscan"](matrix))
    with pytest.raises(ValueError, match="looks like a distance matrix"):
        gc.linkage(ROUNDED["cosine"][0])


@pytest.mark.parametrize("method", ["agglomerative", "divisive", "medoids", "silhouette"])
def test_a_graph_is_not_taken_for_a_matrix_of_zeros(method):
    call, twice = NEED_EVERY_DISTANCE[method], cdist(X[np.arange(60) % 57], X[np.arange(60) % 57])
    with pytest.raises(ValueError, match=r"sparse matrix with no distance at row 0, column 1"):
        call(kneighbors_graph(X, 5, mode="distance"))
    assert_array_equal(call(scipy.sparse.csr_array(twice)), call(twice))


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ((3, 7), -0.5, "row 3, column 7 is below zero"),
        ((3, 3), 0.5, r"non-zero diagonal: X\[3, 3\]"),
        ((7, 3), 5, r"symmetric, but X\[3, 7\]"),
    ],
)
def test_faults_show_at_any_scale_and_beside_a_huge_entry(scale, place, value, message):
    matrix = cdist(X, X)
    matrix[0, 1] = matrix[1, 0] = 1e9
    matrix[place] = value
    with pytest.raises(ValueError, match=message):
        place_matrix(Job(matrix, work=0), matrix * scale, square=True, symmetric=True)
    assert not is_distance_matrix(matrix * scale)


def test_a_search_takes_infinity_and_any_diagonal():
    job = Job(X, work=0)
    for matrix in np.array([[np.inf, 1], [np.inf, np.inf]]), np.full((4, 4), 0.1):
        assert place_graph(job, matrix, square=True) is matrix
    with pytest.raises(ValueError, match="similarity"):
        place_graph(job, rbf_kernel(X), square=True)
    with pytest.raises(ValueError, match="NaN at row 0, column 1"):
        place_graph(job, np.array([[np.inf, np.nan]]), square=False)
