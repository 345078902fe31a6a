"""Rows that are compared with one another on a backend with too little memory for them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import gpuclust
from gpuclust.execution import block_pairs
from gpuclust.inputs.metrics import definitions
from tests.marks import also_on_device
from tests.oracle.distances import euclidean
from tests.oracle.quality import silhouettes
from tests.samples import sample

ROWS = {
    "ties": lambda: sample("lattice", 91, 3, np.float32),
    "bytes": lambda: (sample("lattice", 70, 20) + 9).astype(np.uint8),
    "many copies": lambda: np.concatenate([sample("lattice", 1180, 1), sample("normal", 20, 1)]),
    "one huge row": lambda: np.vstack([sample("blobs", 60, 2), [[1e30, 0]]]).astype(np.float32),
}


@pytest.fixture
def cut(monkeypatch, leave, mapped):
    """A function that maps rows, and leaves the backend room for about a share of them. It fails if all fit."""
    made = []
    monkeypatch.setattr(
        block_pairs.BlockedRows,
        "check",
        lambda *args, check=block_pairs.BlockedRows.check, **named: made.append(check(*args, **named)),
    )

    def cut(x, share=0.6):
        leave(int(share * len(x) * (3 * x[0].size * (4 if x.dtype == np.float32 else 8) + 64)))
        return mapped(x)

    yield cut
    assert made


@pytest.mark.parametrize("kind", ROWS)
def test_neighbours_are_exact_with_ties_to_the_lowest(backend, cut, kind):
    x = ROWS[kind]()
    distances, rows = euclidean(x, x), cut(x, 0.9 if len(x) > 100 else 0.67)
    assert_array_equal(gpuclust.radius_counts(rows, 1), (distances <= 1).sum(axis=1), strict=True)
    np.fill_diagonal(distances, np.inf)
    found, ranked = gpuclust.nearest_neighbors(rows, 4), np.sort(distances).astype("f4" if x.dtype == "f4" else "f8")
    ranked = np.where(ranked < np.sort(distances), np.nextafter(ranked, np.inf), ranked)
    assert_array_equal(found.indices, np.argsort(distances, kind="stable")[:, :4], strict=True)
    assert_array_equal(found.distances, ranked[:, :4], strict=True)
    assert_array_equal(gpuclust.k_distances(rows, [50, 1]), ranked[:, [49, 0]], strict=True)


@pytest.mark.parametrize("metric", ["cosine", "mahalanobis"])
def test_other_metrics(backend, monkeypatch, cut, metric):
    x, labels = sample("blobs", 60, 3), np.arange(60) % 4 - 1
    monkeypatch.setattr(definitions, "_BLOCK_VALUES", 50)
    options = {"VI": np.linalg.inv(np.cov(x.T))} if metric == "mahalanobis" else {}
    distances, rows = cdist(x, x, metric, **options), cut(x, 0.95)
    assert_allclose(gpuclust.k_distances(rows, 3, metric=metric), np.sort(distances)[:, 3], atol=1e-12)
    assert_allclose(gpuclust.silhouette_samples(rows, labels, metric=metric), silhouettes(distances, labels), atol=1e-9)


@pytest.mark.parametrize("sizes", [(70, 1, 2, 3, 40, 4), (2,) * 60, (1, 119)])
@pytest.mark.parametrize("kind", ["blobs", "far_groups"])
def test_silhouettes_of_clusters_larger_and_smaller_than_a_block(backend, cut, kind, sizes):
    x, labels = sample(kind, 130, 3, np.float32), np.repeat(np.arange(-1, len(sizes)), (10, *sizes))
    np.random.default_rng(0).shuffle(labels)
    for metric, power in ("euclidean", 1), ("sqeuclidean", 2):
        found = gpuclust.silhouette_samples(cut(x, 0.5), labels, metric=metric)
        assert_allclose(found, silhouettes(euclidean(x, x) ** power, labels), atol=2e-5)


def test_stored_distances(backend, cut):
    x = sample("lattice", 61, 3)
    distances, rows = euclidean(x, x), cut(x)
    assert_array_equal(gpuclust.pairwise_distances(rows), distances, strict=True)
    assert_array_equal(gpuclust.pdist(rows), distances[np.triu_indices(61, 1)], strict=True)
    assert_array_equal(gpuclust.pairwise_distances(rows[:9], rows), distances[:9], strict=True)


def test_the_nearest_of_more_rows_than_fit(backend, cut):
    x, y = sample("lattice", 12, 3, seed=1), sample("lattice", 200, 3)
    distances, y = euclidean(x, y), cut(y)
    for found in (
        gpuclust.pairwise_distances_argmin_min(y, x, axis=0),
        gpuclust.pairwise_distances_argmin_min(cut(x, 9), y),
    ):
        assert_array_equal(found[0], distances.argmin(axis=1), strict=True)
        assert_allclose(found[1], distances.min(axis=1))


def test_faults_are_placed_in_the_whole(cut):
    x, labels = sample("normal", 300, 3), np.arange(300) % 2
    holed, flat = x.copy(), x.copy()
    holed[271, 2], flat[250] = np.nan, 0
    for rows, metric, fault in (holed, "euclidean", "NaN at row 271, column 2"), (flat, "cosine", "zeros at row 250"):
        rows = cut(rows)
        for call in (gpuclust.radius_counts, 1), (gpuclust.silhouette_score, labels):
            with pytest.raises(ValueError, match=f"X .* {fault}"):
                call[0](rows, call[1], metric=metric)
        for axis in 0, 1:
            with pytest.raises(ValueError, match=f"Y .* {fault}"):
                gpuclust.pairwise_distances_argmin_min(cut(x[:3], 50), rows, metric=metric, axis=axis)


# The pretended GPU refuses what is over its limit.


@pytest.mark.parametrize("claimed", [None, 2**30], ids=["known", "found out"])
@also_on_device
def test_a_gpu_too_small_for_the_rows(cuda, monkeypatch, claimed):
    x, labels = sample("lattice", 250, 40), np.arange(250) ** 2 % 7
    exact = lambda: (gpuclust.radius_counts(x, 7), *gpuclust.nearest_neighbors(x, 2))  # noqa: E731
    scores = gpuclust.silhouette_samples, gpuclust.calinski_harabasz_score, gpuclust.davies_bouldin_score
    expected, values = exact(), [score(x, labels) for score in scores]
    cuda.memory = cuda.used + x.nbytes * 95 // 100
    if claimed:
        monkeypatch.setattr(type(gpuclust.backends.cuda_backend()), "free_memory", lambda self: claimed)
    for found, wanted in zip(exact(), expected, strict=True):
        assert_array_equal(found, wanted, strict=True)
    for score, value in zip(scores, values, strict=True):
        assert_allclose(score(x, labels), value, rtol=1e-9, atol=1e-12)


@also_on_device
def test_a_gpu_that_holds_next_to_nothing_is_refused_at_once(cuda):
    x = sample("normal", 100_000, 4)
    gpuclust.radius_counts(x[:50], 1)
    cuda.memory = cuda.used + 5000
    with pytest.raises(MemoryError, match="blocks of 100 row"):
        gpuclust.radius_counts(x, 1)
