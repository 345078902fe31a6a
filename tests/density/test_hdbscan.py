import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import cluster
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import haversine_distances
from sklearn.neighbors import kneighbors_graph
from sklearn.utils.estimator_checks import check_estimator

from gpuclust import HDBSCAN, load, save
from gpuclust.backends import cuda_backend
from tests.oracle import density as oracle
from tests.oracle.distances import euclidean
from tests.samples import KINDS, sample


def four_blobs():
    return np.random.default_rng(0).normal(scale=0.2, size=(200, 2)) + np.repeat(
        [[0, 0], [3, 0], [50, 0], [53, 0]], 50, 0
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("d", "dtype"), [(2, np.float64), (24, np.float32)])
def test_labels_follow_the_definition(backend, kind, d, dtype):
    x = sample(kind, 160 if backend.name == "numpy" else 70, d, dtype)
    model = HDBSCAN(5, 3).fit(x)
    assert_array_equal(model.labels_, oracle.hdbscan(oracle.mutual_reachability(euclidean(x, x), 3), 5))
    assert_array_equal(model.predict(x), model.labels_)
    assert model.backend_ == backend.name


@pytest.mark.parametrize("method", ["eom", "leaf"])
@pytest.mark.parametrize("alpha", [0.5, 1, 2])
def test_alpha_and_leaves_among_many_ties_and_copies(method, alpha):
    x = np.concatenate([np.round(sample("normal", 400, 2) * 3), np.ones((200, 2))])
    model = HDBSCAN(8, 6, alpha=alpha, cluster_selection_method=method).fit(x)
    reachability = oracle.mutual_reachability(euclidean(x, x), 6, alpha)
    assert_array_equal(model.labels_, oracle.hdbscan(reachability, 8, leaves=method == "leaf"))
    assert_array_equal(model.predict(x), model.labels_)


@pytest.mark.parametrize("most_listed", [0, 2**23])
def test_a_large_min_samples_with_short_lists_or_long(monkeypatch, most_listed):
    monkeypatch.setattr("gpuclust.density.reachability._MOST_LISTED", most_listed)
    x = np.round(four_blobs(), 1)
    wanted = oracle.hdbscan(oracle.mutual_reachability(euclidean(x, x), 40), 10)
    for metric, given in ("euclidean", x), ("precomputed", euclidean(x, x)):
        model = HDBSCAN(10, 40, metric=metric).fit(given)
        assert_array_equal(model.labels_, wanted)
        assert_array_equal(model.predict(given), wanted)


def test_alpha_on_a_sphere():
    x = np.random.default_rng(0).uniform(-1.5, 1.5, (120, 2)) * [1, 2]
    wanted = oracle.spanning_weights(oracle.mutual_reachability(haversine_distances(x), 40, 3))
    table = HDBSCAN(2, 40, metric="haversine", alpha=3).fit(x).condensed_tree_
    assert_allclose(1 / table["value"].min(), wanted[-1])


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"cluster_selection_method": "leaf"},
        {"max_cluster_size": 30},
        {"allow_single_cluster": True, "min_cluster_size": 70},
        {"metric": "manhattan"},
    ],
)
def test_with_no_ties_all_is_as_in_scikit_learn(parameters):
    x, parameters = sample("blobs", 300, 2), {"min_samples": 1, "store_centers": "both", **parameters}
    model, wanted = HDBSCAN(**parameters).fit(x), cluster.HDBSCAN(**parameters, copy=True).fit(x)
    assert_array_equal(model.labels_, oracle.renumbered(wanted.labels_))
    assert_allclose(model.probabilities_, wanted.probabilities_)
    theirs = wanted.labels_[[np.argmax(model.labels_ == label) for label in range(model.labels_.max() + 1)]]
    assert_allclose(model.centroids_, wanted.centroids_[theirs])
    assert_allclose(model.medoids_, wanted.medoids_[theirs])


@pytest.mark.parametrize(("west", "other"), [(-180, -60), (0, 300)])
@pytest.mark.parametrize("place", [(10, 180), (-30, 0), (90, 0)])
def test_the_centroid_of_places_is_among_them(place, west, other):
    rng = np.random.default_rng(0)
    latitudes = np.append(np.full(40, 89.0) if place[0] == 90 else rng.normal(place[0], 1, 40), rng.normal(40, 1, 40))
    around = np.arange(0, 360, 9) if place[0] == 90 else rng.normal(place[1], 1, 40)
    x = np.radians(np.stack([latitudes, (np.append(around, rng.normal(other, 1, 40)) - west) % 360 + west], axis=1))
    centroids = HDBSCAN(25, metric="haversine", store_centers="centroid").fit(x).centroids_
    assert np.degrees(haversine_distances(centroids[:1], np.radians([place]))) < 0.5
    assert_allclose(np.degrees(centroids[1]), [40, other], atol=0.5)


def test_the_centres_of_a_table_skip_empty_cells_and_keep_to_the_categories():
    sizes = [1, 1, None, 1, 1, 9, 9, 9, 9, 9]
    table = pd.DataFrame({"size": sizes, "kind": list("aaaaabbbbb"), "wear": [None] * 5 + [3] * 5})
    model = HDBSCAN(4, metric="gower", store_centers="both").fit(table)
    assert_allclose(model.centroids_, [[1, 0, np.nan], [9, 1, 3]])
    assert np.isnan(model.medoids_[0, 2])


def test_min_samples_and_cuts_mean_what_they_do_in_scikit_learn():
    x = sample("blobs", 400, 2)
    model, wanted = HDBSCAN(10, 7).fit(x), cluster.HDBSCAN(10, 7, copy=True).fit(x)
    assert adjusted_rand_score(model.labels_, wanted.labels_) > 0.98
    for cut, size in (0.3, 5), (0.6, 1), (2, 60), (99, 5):
        assert_array_equal(model.dbscan_clustering(cut, size), oracle.renumbered(wanted.dbscan_clustering(cut, size)))


def test_the_condensed_tree_and_the_scores_by_hand():
    model = HDBSCAN(2, 1).fit([[0], [1], [3], [11], [11.5], [31.5]])
    lines = [(parent, child, 1 / value, size) for parent, child, value, size in model.condensed_tree_.tolist()]
    left, right = model.selected_nodes_
    rows = [(left, 0, 1, 1), (left, 1, 1, 1), (left, 2, 2, 1), (right, 3, 0.5, 1), (right, 4, 0.5, 1), (6, 5, 20, 1)]
    assert sorted(lines) == sorted([(6, left, 8, 3), (6, right, 8, 2), *rows])
    assert_allclose(model.outlier_scores_, [0, 0, 0.5, 0, 0, 1 - 0.5 / 20])


@pytest.mark.parametrize("size", [2, 3, 7])
def test_whole_levels_of_ties_follow_the_definition_across_calls(monkeypatch, size):
    monkeypatch.setattr("gpuclust.sequential.forest._EDGES_PER_CALL", 7)
    for seed in range(10):
        x = np.random.default_rng(seed).choice([0, 1, 1, 1, 2, 2, 3, 5], (90, 1)).cumsum(axis=0).astype(float)
        x = np.random.default_rng(seed).permutation(x)
        for method in "eom", "leaf":
            model = HDBSCAN(size, 1, cluster_selection_method=method).fit(x)
            table = model.condensed_tree_
            assert_array_equal(table["cluster_size"][table["parent"] == 90].sum(), 90)
            assert not (np.bincount(table["parent"][table["child"] >= 90]) == 1).any()  # No cluster has an only child.
        assert_array_equal(model.labels_, oracle.hdbscan(euclidean(x, x), size, leaves=True))


def test_the_condensed_tree_follows_a_refit_and_a_model_file(tmp_path):
    model = HDBSCAN(10, store_centers="both")
    assert not hasattr(model, "condensed_tree_")
    assert model.fit(four_blobs()).condensed_tree_["parent"].min() == 200
    save(model.set_params(store_centers=None).fit(four_blobs()[:150]), tmp_path / "model.npz")
    assert model.condensed_tree_["parent"].min() == 150 and not hasattr(model, "centroids_")
    assert_array_equal(load(tmp_path / "model.npz").condensed_tree_, model.condensed_tree_)


def test_ten_shuffles_give_one_partition():
    rng = np.random.default_rng(0)
    x, outcomes = np.round(rng.normal(scale=3, size=(400, 2))), set()
    for order in (rng.permutation(400) for _ in range(10)):
        model, back = HDBSCAN(8).fit(x[order]), np.argsort(order)
        outcomes.add((oracle.renumbered(model.labels_[back]).tobytes(), model.outlier_scores_[back].tobytes()))
    assert len(outcomes) == 1


@pytest.mark.parametrize("method", ["eom", "leaf"])
@pytest.mark.parametrize(("epsilon", "single", "count"), [(0, False, 4), (5, False, 2), (99, False, 2), (99, True, 1)])
def test_selection_epsilon_merges_and_predict_follows(method, epsilon, single, count):
    x = four_blobs()
    model = HDBSCAN(25, 10, epsilon, cluster_selection_method=method, allow_single_cluster=single).fit(x)
    assert_array_equal(model.labels_, np.arange(200) * count // 200)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(np.append(x, [[0, 500]], 0)), [*model.labels_, -1])


def test_copies_of_a_row_get_finite_scores(backend):
    x = four_blobs()[::2]
    model = HDBSCAN(10).fit(np.concatenate([x, np.repeat(x[:1], 30, axis=0)]))
    for scores in model.outlier_scores_, model.probabilities_:
        assert ((scores >= 0) & (scores <= 1)).all()
    assert not model.outlier_scores_[100:].any() and model.probabilities_[model.labels_ >= 0].min() > 0


@pytest.mark.parametrize("x", [np.zeros((600, 2)), np.eye(2), np.arange(8.0)[:, None]])
def test_no_structure_is_noise_or_one_cluster(x):
    assert (HDBSCAN(5, 2).fit_predict(x) == -1).all()
    assert not HDBSCAN(5, 2, allow_single_cluster=True).fit_predict(x).any()


def test_rows_that_are_not_finite():
    x, clean = four_blobs(), HDBSCAN(10).fit(four_blobs()[3:])
    x[:3] = [[np.nan, 0], [np.inf, 0], [np.inf, np.nan]]
    model = HDBSCAN(10).fit(x)
    assert_array_equal(model.labels_, [-3, -2, -3, *clean.labels_])
    assert_array_equal(model.probabilities_, [np.nan, 0, np.nan, *clean.probabilities_])
    assert_array_equal(model.outlier_scores_, [np.nan, 1, np.nan, *clean.outlier_scores_])
    assert_array_equal(model.dbscan_clustering(1, 1), [-3, -2, -3, *clean.dbscan_clustering(1, 1)])
    assert_array_equal(model.predict(x), model.labels_)


def test_precomputed():
    x = four_blobs()
    distances, wanted = euclidean(x, x), HDBSCAN(10).fit_predict(x)
    model = HDBSCAN(10, metric="precomputed")
    assert_array_equal(model.fit_predict(distances), wanted)
    assert_array_equal(model.predict(distances[:60]), wanted[:60])
    assert_array_equal(model.fit_predict(sparse.csr_array(distances)), wanted)
    for parted in np.where(distances > 9, np.inf, distances), sparse.csr_array(np.where(distances > 9, 0, distances)):
        with pytest.warns(UserWarning, match="connect all the rows"):
            assert_array_equal(model.fit_predict(parted), wanted)
        assert np.isfinite(model.outlier_scores_).all()
        assert_array_equal(
            HDBSCAN(10, metric="precomputed", metric_params={"max_distance": 50}).fit_predict(parted), wanted
        )
    for lopsided in np.triu(distances), kneighbors_graph(x, 12, mode="distance"):
        with pytest.raises(ValueError, match="symmetric"):
            model.fit(lopsided)


def test_device_rows_give_device_results(gpu, monkeypatch):
    monkeypatch.setenv("GPUCLUST_BACKEND", "cuda")
    x = four_blobs()[::2]
    x[0] = np.nan
    model = HDBSCAN(10, store_centers="both").fit(rows := cuda_backend().asarray(x))
    for labels in model.labels_, model.predict(rows), model.dbscan_clustering(1):
        assert_array_equal(labels.get(), [-3, *(np.arange(1, 100) // 25)])
    assert_allclose(model.medoids_.get(), model.centroids_.get(), atol=0.3)


def test_chameleon(data_dir):
    table = pd.read_csv(data_dir / "benchmarks" / "chameleon_t7_10k.csv.gz")
    model = HDBSCAN(50, 12).fit(table[["x", "y"]])
    labels = model.dbscan_clustering(10, 20)
    assert labels.max() + 1 == 9 and adjusted_rand_score(labels[labels >= 0], table["label"][labels >= 0]) > 0.99
    assert model.outlier_scores_[table["label"] == 0].mean() > 1.3 * model.outlier_scores_[table["label"] > 0].mean()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"min_cluster_size": 1}, "min_cluster_size must be"),
        ({"min_samples": 9}, "too few"),
        ({"alpha": 0}, "alpha must be"),
        ({"cluster_selection_method": "best"}, "cluster_selection_method must be"),
        ({"cluster_selection_epsilon": -1}, "cluster_selection_epsilon must be"),
        ({"metric": "precomputed", "store_centers": "medoid"}, "Cannot store centers"),
    ],
)
def test_bad_parameters(parameters, message):
    with pytest.raises(ValueError, match=message):
        HDBSCAN(**parameters).fit(np.eye(8))


def test_scikit_learns_checks():
    check_estimator(HDBSCAN())
