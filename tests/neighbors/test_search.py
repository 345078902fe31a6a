from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_circles, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors, kneighbors_graph

from gpuclust import DBSCAN, k_distances, nearest_neighbors, radius_counts, suggest_eps
from tests.oracle.distances import euclidean
from tests.samples import sample

ROWS = {
    "blobs": lambda: sample("blobs", 100, 3, np.float32),
    "ties": lambda: sample("lattice", 100, 24, np.float32),
    "many copies": lambda: np.concatenate([sample("lattice", 580, 2), sample("normal", 20, 2)]),
}


@pytest.mark.parametrize("kind", ROWS)
def test_the_nearest_other_rows_with_ties_to_the_lowest(backend, kind):
    x = ROWS[kind]()
    distances = euclidean(x, x)
    assert_array_equal(radius_counts(x, 1), (distances <= 1).sum(axis=1))
    np.fill_diagonal(distances, np.inf)
    found, ranked = nearest_neighbors(x, 4), np.sort(distances).astype(x.dtype)
    ranked = np.where(ranked < np.sort(distances), np.nextafter(ranked, np.inf), ranked)
    assert_array_equal(found.indices, np.argsort(distances, kind="stable")[:, :4])
    assert_array_equal(found.distances, ranked[:, :4], strict=True)
    assert_array_equal(k_distances(x, 3), ranked[:, 2], strict=True)
    assert_array_equal(k_distances(x, [70, 1]), ranked[:, [69, 0]])


def test_precomputed():
    x = sample("blobs", 100, 2)
    wanted, graph = nearest_neighbors(x, 4), kneighbors_graph(x, 4, mode="distance")
    for matrix in euclidean(x, x), graph:
        assert_array_equal(nearest_neighbors(matrix, 4, metric="precomputed").indices, wanted.indices)
        assert_allclose(k_distances(matrix, 4, metric="precomputed"), wanted.distances[:, 3])
    assert np.isinf(k_distances(graph, 5, metric="precomputed")).all()
    with pytest.raises(ValueError, match="fewer than k=5 distances to other rows in row 0"):
        nearest_neighbors(graph, 5, metric="precomputed")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "haversine", "minkowski"])
def test_a_k_distance_is_the_least_eps_that_makes_its_row_core(backend, metric, dtype):
    x, parameters = (sample("normal", 60, 2) / 4).astype(dtype), {"p": 3} if metric == "minkowski" else {}
    distances = k_distances(x, 4, metric=metric, **parameters)
    assert_array_equal(distances, nearest_neighbors(x, 4, metric=metric, **parameters).distances[:, 3])
    for row in range(len(x) if backend.name == "numpy" else 4):
        model = DBSCAN(float(distances[row]), metric=metric, **parameters).fit(x)
        assert row in model.core_sample_indices_
        if dtype == np.float32:
            assert_array_equal(model.core_sample_indices_, np.flatnonzero(distances <= distances[row]))


def test_digits_as_in_scikit_learn(data_dir):
    x = np.load(data_dir / "mnist_5k.npz")["X"][:1500].astype(np.float32)
    assert_allclose(k_distances(x, 5), NearestNeighbors(n_neighbors=5).fit(x).kneighbors()[0][:, -1], rtol=1e-5)


@pytest.mark.parametrize("k", [0, 3, 1.5, [], [1, 3], "2", None])
def test_an_impossible_k(k):
    with pytest.raises(ValueError, match="k"):
        k_distances(np.eye(3), k)


def test_each_candidate_tells_what_dbscan_makes_of_it(backend):
    x = np.concatenate([sample("blobs", 120, 2), np.zeros((400, 2))])[:: 1 if backend.name == "cuda" else -1]
    x = x if backend.name == "cuda" else np.concatenate([x, sample("blobs", 900, 2)])
    suggestion = suggest_eps(x, 4)
    assert_array_equal(suggestion.k_distances, k_distances(x, 3))
    assert suggestion.eps in [candidate.eps for candidate in suggestion.candidates] and len(suggestion.candidates) > 1
    for candidate in suggestion.candidates:
        shares = np.bincount(DBSCAN(candidate.eps, min_samples=4).fit_predict(x) + 1) / len(x)
        assert candidate[1:4] == (len(shares) - 1, shares[0], shares[1:].max())


def test_the_threshold_finds_the_moons_beside_a_far_outlier():
    x, moons = make_moons(1000, noise=0.05, random_state=0)
    x[0] = 1e9
    assert adjusted_rand_score(DBSCAN(suggest_eps(x, 10).eps, min_samples=10).fit_predict(x), moons) > 0.85


def linked_rings(n):
    rng = np.random.default_rng(0)
    angles, ring = rng.uniform(0, 2 * np.pi, n), np.arange(n) % 2
    x = np.stack([np.cos(angles) + ring, np.sin(angles) * ring, np.sin(angles) * (1 - ring)], axis=1)
    return x + rng.normal(scale=0.04, size=x.shape), ring


@pytest.mark.parametrize(
    "make", [linked_rings, partial(make_circles, noise=0.04, factor=0.5, random_state=0)], ids=["rings", "circles"]
)
@pytest.mark.parametrize("form", ["rows", "graph"])
def test_clusters_with_no_noise_have_a_candidate(make, form):
    x, truth = make(1000)
    x, metric = (x, "euclidean") if form == "rows" else (kneighbors_graph(x, 20, mode="distance"), "precomputed")
    candidates = suggest_eps(x, metric=metric).candidates
    assert max(adjusted_rand_score(DBSCAN(one.eps, metric=metric).fit_predict(x), truth) for one in candidates) == 1


def test_chainlink_has_a_candidate_for_its_two_rings(data_dir):
    x = pd.read_csv(data_dir / "benchmarks" / "chainlink.csv.gz").drop(columns="label")
    assert (2, 0, 0.5) in [one[1:4] for one in suggest_eps(x).candidates]


def test_cities_have_a_candidate_for_city_regions(data_dir):
    x = np.radians(pd.read_csv(data_dir / "cities1000.csv.gz")[["latitude", "longitude"]].to_numpy())
    candidates = suggest_eps(x, 5, metric="haversine").candidates
    assert max(one.largest_share for one in candidates) > 0.4
    assert any(7 < 6371 * one.eps < 14 and one.n_clusters > 1000 and one.largest_share < 0.25 for one in candidates)


@pytest.mark.parametrize(
    ("x", "least", "message"),
    [(np.eye(3), 1, "at least 2"), (np.eye(3), 4, "more than the 3"), (np.ones((9, 2)), 3, "No row")],
)
def test_nothing_to_suggest(x, least, message):
    with pytest.raises(ValueError, match=message):
        suggest_eps(x, least)
