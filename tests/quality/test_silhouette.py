import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sklearn.metrics
import sklearn.neighbors
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from gpuclust import pairwise_distances, silhouette_samples, silhouette_score
from tests.oracle.distances import euclidean
from tests.oracle.quality import silhouettes
from tests.samples import KINDS, sample, two_groups

TOLERANCE = {np.float16: 2e-5, np.float32: 2e-5, np.float64: 1e-10}


def uneven_labels(n, k, seed=0):
    """Clusters from large down to single rows, with gaps in their numbers, and some noise."""
    rng = np.random.default_rng(seed)
    labels = 3 * (rng.random(n) ** 3 * k).astype(int)
    labels[rng.random(n) < 0.1], labels[n // 3] = -1, 3 * k
    return labels


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("d", [3, 70])
def test_equals_the_definition_on_awkward_data(backend, d, dtype):
    n = 300 if backend.name == "numpy" else 140
    for seed, kind in enumerate(KINDS):
        x, labels = sample(kind, n, d, dtype), uneven_labels(n, 5, seed)
        found = silhouette_samples(x, labels)
        assert found.dtype == dtype
        assert_allclose(found, silhouettes(euclidean(x, x), labels), atol=TOLERANCE[dtype], err_msg=kind)


@pytest.mark.parametrize(("n", "d", "k"), [(1500, 2, 2), (700, 9, 300), (900, 700, 3)])
def test_clusters_that_span_many_tiles_or_share_one(backend, n, d, k):
    if backend.name == "cuda" and d > 100:
        n, d = 150, 20
    x, labels = sample("normal", n, d, np.float32), uneven_labels(n, k)
    assert_allclose(silhouette_samples(x, labels), silhouettes(cdist(x, x), labels), atol=2e-5)


def test_half_precision_rows(backend):
    x, labels = sample("blobs", 100, 4, np.float16), uneven_labels(100, 3)
    assert_allclose(silhouette_samples(x, labels), silhouettes(euclidean(x, x), labels), atol=2e-5)


@pytest.mark.parametrize(
    ("metric", "parameters"),
    [
        *((name, {}) for name in ("sqeuclidean", "cosine", "correlation", "cityblock", "hamming")),
        ("mahalanobis", {"VI": np.diag([1.0, 2, 3, 4])}),
        ("minkowski", {"p": 3}),
    ],
)
def test_other_metrics(backend, metric, parameters):
    x, labels = sample("lattice" if metric == "hamming" else "blobs", 120, 4), uneven_labels(120, 4)
    expected = silhouettes(cdist(x, x, metric, **parameters), labels)
    assert_allclose(silhouette_samples(x, labels, metric=metric, **parameters), expected, atol=1e-10)


def test_a_table_under_gower():
    table = pd.DataFrame({"size": [1.0, 2, None, 9, 8, 7], "kind": ["a", "a", "a", "b", None, "b"]})
    labels = np.repeat([0, 1], 3)
    expected = silhouettes(pairwise_distances(table, metric="gower"), labels)
    assert_allclose(silhouette_samples(table, labels, metric="gower"), expected, atol=1e-12)


@pytest.mark.parametrize("k", [4, 70])
def test_precomputed(backend, k):
    x, labels = sample("blobs", 300, 3), uneven_labels(300, k)
    matrix = euclidean(x, x) * np.random.default_rng(0).uniform(1, 2, (300, 300))  # It need not be symmetric.
    assert_allclose(silhouette_samples(matrix, labels, metric="precomputed"), silhouettes(matrix, labels), atol=1e-12)


def test_a_graph_of_neighbours_is_not_taken_for_distances():
    x, labels = two_groups(60, 2), np.arange(60) % 2
    graph = sklearn.neighbors.kneighbors_graph(x, 5, mode="distance")
    for score in silhouette_samples, silhouette_score:
        with pytest.raises(ValueError, match="needs every distance"):
            score(graph, labels, metric="precomputed")
    whole = sklearn.neighbors.kneighbors_graph(x, 59, mode="distance")
    assert silhouette_score(whole, labels, metric="precomputed") == pytest.approx(silhouette_score(x, labels))


@pytest.mark.parametrize("kind", ["shifted", "far_groups", "outlier", "duplicates"])
def test_the_shortcut_through_the_means_loses_no_digits(backend, kind):
    x, labels = sample(kind, 200, 3, np.float32), uneven_labels(200, 4)
    expected = silhouettes(euclidean(x, x) ** 2, labels)
    assert_allclose(silhouette_samples(x, labels, metric="sqeuclidean"), expected, atol=1e-6)


@pytest.mark.parametrize("metric", ["sqeuclidean", "cosine"])
def test_the_shortcut_meets_no_pairs_of_rows(metric):
    x = two_groups(400_000, 3) + np.array([-10, 0, 0])  # 8e10 pairs would take minutes.
    assert silhouette_score(x, np.arange(len(x)) % 2, metric=metric) > 0.97


def test_noise_is_left_out(backend):
    x, angles = two_groups(200, 2), np.linspace(0, 2 * np.pi, 40, endpoint=False)
    everything = np.vstack([x, 60 * np.column_stack([np.cos(angles), np.sin(angles)])])
    labels = np.append(np.arange(200) % 2, np.full(40, -1))
    score = silhouette_score(everything, labels)
    assert score == pytest.approx(sklearn.metrics.silhouette_score(x, labels[:200]))
    assert score == pytest.approx(0.91, abs=0.01)
    assert_array_equal(np.isnan(silhouette_samples(everything, labels)), labels == -1)
    counted = silhouette_score(everything, labels, noise_label=None)
    assert counted == pytest.approx(sklearn.metrics.silhouette_score(everything, labels))
    assert counted < 0.75


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "precomputed", "canberra"])
@pytest.mark.parametrize("filled", [False, True])
def test_hdbscans_rows_that_are_not_finite_are_left_out(metric, filled):
    x, labels = sample("blobs", 90, 2), np.arange(90) % 6 - 3
    kept, named = labels >= 0, "euclidean" if metric == "precomputed" else metric
    expected = np.full(90, np.nan)
    expected[kept] = sklearn.metrics.silhouette_samples(x[kept], labels[kept], metric=named)
    if not filled:
        x[labels == -2], x[labels == -3] = np.inf, np.nan
    x = cdist(x, x) if metric == "precomputed" else x
    assert_allclose(silhouette_samples(x, labels, metric=metric), expected, atol=1e-9)
    assert silhouette_score(x, labels, metric=metric) == pytest.approx(np.nanmean(expected))
    assert silhouette_score(x, labels, metric=metric, sample_size=44) == pytest.approx(np.nanmean(expected), abs=0.05)


def test_negative_labels_are_clusters_under_another_noise_label():
    x, labels = sample("blobs", 90, 2), np.arange(90) % 4 - 3
    assert silhouette_score(x, labels, noise_label=None) == pytest.approx(sklearn.metrics.silhouette_score(x, labels))


@pytest.mark.parametrize("metric", ["euclidean", "canberra"])
def test_a_sample_loses_no_cluster(metric):
    x, labels = sample("normal", 2000, 2) + 10, (np.arange(2000) < 4).astype(int)
    x[:4] += 100
    expected = sklearn.metrics.silhouette_score(x, labels, metric=metric)
    for seed in range(5):
        found = silhouette_score(x, labels, metric=metric, sample_size=100, random_state=seed)
        assert found == pytest.approx(expected, abs=0.02)


def test_labels_of_any_kind():
    x, labels = sample("blobs", 90, 2), np.arange(90) % 3
    expected = silhouette_samples(x, labels)
    for renamed in np.array(["b", "c", "a"])[labels], labels * 0.5, labels * 10**12, list(labels), labels.astype("u1"):
        assert_allclose(silhouette_samples(x, renamed), expected, atol=1e-12)
    named = np.array(["other", "c", "a"], object)[labels]
    assert_allclose(silhouette_samples(x, named, noise_label="other"), silhouette_samples(x, labels - 1), atol=1e-12)


def test_equal_rows_score_zero(backend):
    assert_array_equal(silhouette_samples(np.ones((6, 2)), [0, 0, 0, 1, 1, 1]), 0)
    x, labels = sample("normal", 1, 30).repeat(50, axis=0), np.repeat([0, 1, 2], [3, 17, 30])
    for metric in "sqeuclidean", "cosine":
        assert_array_equal(silhouette_samples(x, labels, metric=metric), 0)


def test_a_sample_is_seeded_and_holds_no_noise():
    x, labels = two_groups(2000, 2), np.where(np.arange(2000) < 1800, -1, np.arange(2000) % 2)
    first, again, other = (silhouette_score(x, labels, sample_size=20, random_state=seed) for seed in (0, 0, 1))
    assert first == again != other
    assert first == pytest.approx(silhouette_score(x, labels), abs=0.04)


def test_the_same_bytes_at_any_thread_count(monkeypatch):
    x, labels, results = sample("blobs", 5000, 5), uneven_labels(5000, 6), set()
    for threads in "1", "3":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        results.add(silhouette_samples(x, labels).tobytes())
    assert len(results) == 1


def test_memory_is_linear_however_many_the_clusters():
    x, labels = sample("normal", 6000, 2), np.arange(6000) % 1000
    silhouette_score(x[:50], labels[:50] % 2)
    tracemalloc.start()
    silhouette_score(x, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6000 * 1000 * 8 / 10


def test_device_input_gives_device_output(backend):
    x, labels = two_groups(60, 2), np.arange(60) % 2
    found = silhouette_samples(backend.asarray(x), backend.asarray(labels))
    assert isinstance(found, backend.xp.ndarray)
    assert_allclose(backend.to_host(found), sklearn.metrics.silhouette_samples(x, labels), atol=1e-10)


@pytest.mark.parametrize(
    ("x", "labels", "options", "message"),
    [
        (np.eye(4), [0, 0, 0, 0], {}, "Number of labels is 1"),
        (np.eye(4), [0, 1, 2, 3], {}, "Number of labels is 4"),
        (np.eye(4), [0, 0, -1, -1], {}, "not counting the 2 rows of noise"),
        (np.eye(4), [-1] * 4, {}, "Number of labels is 0"),
        (np.eye(4), [0, 1, 1], {}, r"shape \(3,\), but there are 4 rows"),
        (np.eye(4), [0, 1, np.nan, 1], {}, "NaN at row 2"),
        (np.eye(4), ["a", None, "b", "b"], {}, "none missing"),
        ([[0], [1], [np.inf], [2]], [0, 0, 1, 1], {}, "infinity at row 2"),
        (np.eye(4), [0, 0, 1, 1], {"metric": "precomputed"}, "non-zero diagonal"),
        (np.eye(4), [0, 0, 1, 1], {"metric": "taxi"}, "metric must be one of"),
        (np.eye(4), [0, 0, 1, 1], {"sample_size": 0}, "sample_size must be"),
    ],
)
def test_bad_input(x, labels, options, message):
    with pytest.raises(ValueError, match=message):
        silhouette_score(x, labels, **options)
