"""Sparse rows give what the same rows give when dense."""

import tracemalloc
import weakref

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust import KMeans, MiniBatchKMeans, kmeans_plusplus
from gpuclust.execution.job import Job
from gpuclust.execution.rows import ChunkedRows
from gpuclust.inputs.csr import as_sparse_rows
from gpuclust.prototype.lloyd import lloyd
from tests.oracle import distances as oracle


def documents(kind, n=120, d=75, dtype=np.float64):
    rng = np.random.default_rng(0)
    x = (rng.random((n, d)) < 0.05) * (1 if kind == "binary" else rng.random((n, d)))
    x[np.arange(n), rng.integers(4, size=n)] += 2 * (kind == "topics")
    if kind == "unit":  # Rows with nothing in common lie √2 apart, to within rounding.
        x /= np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-9)
    if kind == "offset":
        x[:, 0] += 1e6
    x[7], x[9] = x[8], 0 if kind != "offset" else x[9]
    return x.astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", ["topics", "binary", "unit", "offset"])
def test_kmeans_gives_the_dense_bytes(backend, kind, dtype):
    x = documents(kind, dtype=dtype)
    weights = np.arange(120) % 3 / 2 if kind == "topics" else None
    matrix = scipy.sparse.csr_array(x)
    sparse, dense = (KMeans(19, init=x[:19]).fit(rows, sample_weight=weights) for rows in (matrix, x))
    assert_array_equal(sparse.cluster_centers_, dense.cluster_centers_, strict=True)
    assert_array_equal(sparse.labels_, dense.labels_)
    assert sparse.inertia_ == pytest.approx(dense.inertia_, rel=1e-9)
    assert_array_equal(sparse.predict(matrix), oracle.nearest(x, dense.cluster_centers_))
    rtol = 1e-9 if dtype == np.float64 else 1e-6
    assert_allclose(sparse.transform(matrix), oracle.euclidean(x, dense.cluster_centers_), rtol=rtol)
    assert sparse.score(matrix) == pytest.approx(dense.score(x), rel=1e-9)


def test_seeding_and_refinement_follow_the_dense_path(backend):
    x = documents("topics")
    matrix = scipy.sparse.csr_array(x)
    assert_array_equal(kmeans_plusplus(matrix, 6, random_state=0)[0], kmeans_plusplus(x, 6, random_state=0)[0])
    sparse, dense = (KMeans(4, init="random", n_init=1, random_state=1).fit(rows) for rows in (matrix, x))
    assert_array_equal(sparse.labels_, dense.labels_)
    assert_array_equal(sparse.predict(np.eye(4, 75) * 2)[x[:, :4].argmax(axis=1)][10:], sparse.labels_[10:])


def test_minibatch_follows_the_dense_path(backend):
    x = documents("topics")
    model = MiniBatchKMeans(4, batch_size=40, max_iter=3, random_state=0)
    dense = model.fit(x).cluster_centers_
    assert_allclose(model.fit(scipy.sparse.csr_array(x)).cluster_centers_, dense, rtol=1e-9)


def test_any_format_is_read_and_left_alone():
    x = documents("topics")
    csr = scipy.sparse.csr_matrix(x)
    halves = np.repeat(csr.data / 2, 2)[::-1], np.repeat(csr.indices, 2)[::-1], 2 * (csr.nnz - csr.indptr[::-1])
    untidy = scipy.sparse.csr_matrix(halves, shape=x.shape)  # Rows in reverse, with unsorted and repeated entries.
    columns = untidy.indices.copy()
    expected = KMeans(4, init=x[:4]).fit(x).cluster_centers_
    for form in csr.tocoo(), csr.tocsc(), csr.tolil(), untidy:
        assert_array_equal(KMeans(4, init=x[:4]).fit(form).cluster_centers_, expected)
    assert_array_equal(untidy.indices, columns)


def test_a_callable_start_is_given_a_sparse_matrix():
    x = documents("topics")
    model = KMeans(4, init=lambda X, k, random_state: X[:k].toarray(), n_init=1).fit(scipy.sparse.csr_array(x))
    assert_array_equal(model.labels_, KMeans(4, init=x[:4]).fit(x).labels_)


def test_a_chunk_is_freed_without_the_garbage_collector():
    """A stream counts on that, before it brings the next one."""
    x = documents("topics")
    matrix = as_sparse_rows(scipy.sparse.csr_array(x))
    rows = ChunkedRows.place(Job(matrix, 0), matrix)
    lloyd(rows, x[:4], 100, 0)
    chunk = weakref.ref(rows.whole())
    del rows
    assert chunk() is None


def test_a_matrix_of_zeros(backend):
    assert KMeans(1).fit(scipy.sparse.csr_array((5, 3))).inertia_ == 0


def test_nan_is_located():
    x = documents("topics")
    x[11, 40] = np.nan
    with pytest.raises(ValueError, match="NaN at row 11, column 40"):
        KMeans(2).fit(scipy.sparse.csr_array(x))


@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans])
def test_the_rows_are_never_made_dense(kind):
    matrix = scipy.sparse.random_array((20_000, 20_000), density=1e-3, format="csr", rng=0)  # 3.2 GB if dense.
    kind(3, random_state=0).fit(matrix[:50])
    tracemalloc.start()
    kind(3, random_state=0).fit(matrix).transform(matrix)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6
