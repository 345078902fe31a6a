import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import cluster
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph, radius_neighbors_graph
from sklearn.utils.estimator_checks import check_estimator

from gpuclust import DBSCAN, HDBSCAN, DivisiveClustering, pairwise_distances, radius_counts
from tests.oracle.density import renumbered
from tests.oracle.distances import euclidean
from tests.samples import KINDS, sample, two_groups


def assert_as_scikit_learn(model, distances, weights=None):
    wanted = cluster.DBSCAN(model.eps, min_samples=model.min_samples, metric="precomputed").fit(
        distances, None, weights
    )
    assert_array_equal(model.core_sample_indices_, wanted.core_sample_indices_)
    assert_array_equal(model.labels_, wanted.labels_)


def eps_for(distances, k):
    """Return a distance that occurs, at which about half the rows have k others."""
    kth = np.sort(np.sort(distances)[:, k])
    return float(kth[len(kth) // 2]) or float(distances[distances > 0].min())


def test_the_two_moons(backend):
    x, moons = make_moons(200, noise=0.05, random_state=0)
    model = DBSCAN(0.2, min_samples=5).fit(x)
    assert adjusted_rand_score(model.labels_, moons) == 1 and model.backend_ == backend.name
    assert_array_equal(model.components_, x[model.core_sample_indices_])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("d", "dtype"), [(2, np.float64), (24, np.float32)])
def test_labels_and_predictions_are_scikit_learns(backend, kind, d, dtype):
    x = sample(kind, 600 if backend.name == "numpy" else 130, d, dtype)
    distances = euclidean(x, x)
    model = DBSCAN(eps_for(distances, 4)).fit(x)
    assert_as_scikit_learn(model, distances)
    assert_array_equal(model.predict(x), model.labels_)


@pytest.mark.parametrize("metric", ["manhattan", "minkowski", "cosine", "hamming", "gower"])
def test_other_metrics(backend, metric):
    x, parameters = sample("blobs", 90, 9), {"p": 3} if metric == "minkowski" else {}
    x = (x > 0).astype(float) if metric == "hamming" else x
    distances = pairwise_distances(x, metric=metric, **parameters)
    model = DBSCAN(eps_for(distances, 4) * (1 + 1e-8), metric=metric, **parameters).fit(x)
    assert_as_scikit_learn(model, distances)
    assert_array_equal(model.predict(x), model.labels_)


def test_a_table_with_text_and_gaps():
    table = pd.DataFrame({"size": [1, 1.1, None, 9, 9.1, 9.2], "kind": list("aaabbb")})
    model = DBSCAN(0.1, min_samples=3, metric="gower").fit(table)
    assert model.labels_.tolist() == [0, 0, 0, 1, 1, 1]
    assert model.predict(pd.DataFrame({"size": [9, 5], "kind": ["b", "c"]})).tolist() == [1, -1]


@pytest.mark.parametrize("choices", [[0, 1, 2, 7], [0.25, 0.5, 1.75], [-1, 1, 2], [0.5, 1e30]])
def test_weights_with_merged_copies(backend, choices):
    rng = np.random.default_rng(0)
    x = np.concatenate([np.zeros((500, 2)), rng.integers(25, size=(150, 2))])
    weights = rng.choice(choices, len(x))
    assert_as_scikit_learn(DBSCAN(2).fit(x, sample_weight=weights), euclidean(x, x), weights)


def test_thirds_make_a_whole():
    assert DBSCAN(3, min_samples=1).fit([[0], [1], [2], [9]], sample_weight=1 / 3).labels_.tolist() == [0, 0, 0, -1]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.EfficiencyWarning")
@pytest.mark.parametrize("form", ["dense", "float32", "lopsided", "radius graph", "nearest graph"])
def test_precomputed(form):
    x, weights = sample("blobs", 300, 2), np.arange(300) % 3
    x[1] = x[0]  # A stored zero is a neighbour.
    distances = {
        "dense": lambda: euclidean(x, x),
        "float32": lambda: euclidean(x, x).astype(np.float32),
        "lopsided": lambda: euclidean(x, x) * np.random.default_rng(0).uniform(0.5, 2, (300, 300)),
        "radius graph": lambda: radius_neighbors_graph(x, 0.8, mode="distance"),
        "nearest graph": lambda: kneighbors_graph(x, 5, mode="distance"),
    }[form]()
    model = DBSCAN(0.5, metric="precomputed")
    assert_as_scikit_learn(model.fit(distances, sample_weight=weights), distances, weights)
    assert_as_scikit_learn(model.fit(distances), distances)
    assert model.components_.shape == (len(model.core_sample_indices_), 300)
    if form == "dense":
        assert_array_equal(model.predict(distances[:50]), model.labels_[:50])


@pytest.mark.parametrize(
    ("form", "dtype"), [(np.asarray, np.float32), (np.asarray, np.float16), (sparse.csr_array, np.float32)]
)
@pytest.mark.parametrize("eps", [0.1, 0.3, 0.7])
def test_a_narrow_distance_is_within_the_eps_that_it_stands_for(form, dtype, eps):
    distances = form((eps * (1 - np.eye(6))).astype(dtype))
    model = DBSCAN(eps, metric="precomputed").fit(distances)
    assert not model.labels_.any() and not model.predict(form(np.full((2, 6), eps, dtype))).any()
    assert (radius_counts(distances, eps, metric="precomputed") == 6).all()
    assert (DBSCAN(0.999 * eps, metric="precomputed").fit_predict(distances) == -1).all()


def test_large_components_are_copied_in_blocks(monkeypatch):
    monkeypatch.setattr("gpuclust.inputs.arrays._TAKEN_AT_ONCE", 450)
    x = np.asfortranarray(sample("blobs", 300, 2))
    model = DBSCAN(0.5).fit(x)
    assert_array_equal(model.components_, x[model.core_sample_indices_], strict=True)


@pytest.mark.parametrize("model", [DBSCAN(), HDBSCAN(), DivisiveClustering()], ids=repr)
def test_a_distance_matrix_is_not_silently_taken_for_points(model):
    x = sample("blobs", 30, 2)
    with pytest.warns(UserWarning, match='metric="precomputed"'):
        model.fit(euclidean(x, x))


@pytest.mark.parametrize("border", ["lowest", "nearest"])
def test_predict_applies_the_border_rule(backend, border):
    x, new = sample("normal", 200, 2), sample("normal", 90, 2, seed=1) * 1.5
    model = pickle.loads(pickle.dumps(DBSCAN(0.25, min_samples=5, border=border).fit(x)))
    distances, labels = euclidean(new, model.components_), model.labels_[model.core_sample_indices_]
    wanted = labels[distances.argmin(axis=1)] if border == "nearest" else np.where(distances <= 0.25, labels, 99).min(1)
    assert_array_equal(model.predict(new), np.where(distances.min(axis=1) <= 0.25, wanted, -1))
    assert (DBSCAN(1e-9).fit(x).predict(new) == -1).all()


def test_a_border_point_joins_its_nearest_core_in_either_order(backend):
    x = np.array([0, 0.1, 0.2, 0.3, 1.25, 2.1, 2.4, 2.5, 2.6])[:, None]
    assert DBSCAN(1, min_samples=4).fit_predict(x).tolist() == [0] * 5 + [1] * 4
    assert DBSCAN(1, min_samples=4, border="nearest").fit_predict(x).tolist() == [0] * 4 + [1] * 5
    assert DBSCAN(1, min_samples=4, border="nearest").fit_predict(x[::-1]).tolist() == [0] * 5 + [1] * 4


def test_equally_near_cores_do_not_let_the_order_in():
    rng = np.random.default_rng(0)
    x, partitions = rng.integers(30, size=(500, 2)), set()
    for order in (rng.permutation(500) for _ in range(6)):
        labels = DBSCAN(1, min_samples=4, border="nearest").fit_predict(x[order])
        partitions.add(renumbered(labels[np.argsort(order)]).tobytes())
    assert len(partitions) == 1


def test_an_eps_that_covers_everything_takes_linear_memory():
    x = np.random.default_rng(0).random((200_000, 2))
    DBSCAN(2).fit(x[:100])  # Compiling allocates too.
    tracemalloc.start()
    labels = DBSCAN(2).fit_predict(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not labels.any() and peak < 120 * len(x)


def test_a_large_offset_changes_nothing(backend):
    x = two_groups(400 if backend.name == "numpy" else 140, 20)
    assert_array_equal(DBSCAN(8).fit_predict(x + 1.7e9), np.arange(len(x)) % 2)


def test_a_shuffled_chain_is_one_cluster(backend):
    x = np.random.default_rng(0).permutation(100_000 if backend.name == "numpy" else 1100)[:, None]
    assert not DBSCAN(1.5, min_samples=2).fit_predict(x).any()


def test_a_million_copies_beside_an_outlier():
    x = np.zeros((1_000_000, 2))
    x[::2, 0], x[7] = 1, 1e12
    assert_array_equal(np.flatnonzero(DBSCAN(1, min_samples=900_000).fit_predict(x)), [7])


def test_device_rows_stay_on_the_device(gpu, monkeypatch):
    monkeypatch.setenv("GPUCLUST_BACKEND", "cuda")
    from gpuclust.backends import cuda_backend

    x = sample("blobs", 600, 2, np.float16)
    rows = cuda_backend().asarray(x)
    gpu.forget_traffic()
    model = DBSCAN(0.5).fit(rows)
    assert max(gpu.downloads) < len(x)
    assert_array_equal(model.labels_.get(), cluster.DBSCAN(0.5, metric="precomputed").fit_predict(euclidean(x, x)))
    assert_array_equal(model.predict(rows).get(), model.labels_.get())


def test_cities_by_haversine(data_dir):
    degrees = pd.read_csv(data_dir / "cities1000.csv.gz")[["latitude", "longitude"]].to_numpy()
    model = DBSCAN(10 / 6371, metric="haversine")
    for wrong in degrees, np.radians(degrees[:, ::-1]):
        with pytest.raises(ValueError, match="latitude in X is out of range"):
            model.fit(wrong)
    some = np.radians(degrees[:12_000])
    assert_array_equal(model.fit_predict(some), cluster.DBSCAN(10 / 6371, metric="haversine").fit_predict(some))


def test_chameleon(data_dir):
    table = pd.read_csv(data_dir / "benchmarks" / "chameleon_t7_10k.csv.gz")
    assert adjusted_rand_score(DBSCAN(10, min_samples=12).fit_predict(table[["x", "y"]]), table["label"]) > 0.95


@pytest.mark.parametrize(
    ("parameters", "x", "message"),
    [
        ({"eps": 0}, np.eye(3), "eps must be"),
        ({"min_samples": 0}, np.eye(3), "min_samples must be"),
        ({"border": "first"}, np.eye(3), "border must be"),
        ({"metric": "nearness"}, np.eye(3), "metric must be"),
        ({}, [[0, np.nan]], "NaN at row 0, column 1"),
        ({"metric": "precomputed"}, np.ones((2, 3)), "square"),
        ({"metric": "precomputed"}, [[0, np.nan], [1, 0]], "NaN at row 0, column 1"),
        ({"metric": "precomputed"}, sparse.csr_array([[0, 1], [-1, 0]]), "row 1, column 0 is below zero"),
    ],
)
def test_bad_input(parameters, x, message):
    with pytest.raises(ValueError, match=message):
        DBSCAN(**parameters).fit(x)


def test_scikit_learns_checks():
    check_estimator(DBSCAN())
