"""A model whose attributes were replaced answers by them, or raises. No kernel reads out of bounds."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpuclust import DBSCAN, HDBSCAN, DivisiveClustering
from tests.oracle.distances import euclidean
from tests.samples import sample

X = sample("blobs", 80, 3)
MODELS = {
    "DBSCAN": lambda **options: DBSCAN(2, **options),
    "HDBSCAN": lambda **options: HDBSCAN(**options),
    "bisecting": lambda: DivisiveClustering(3, method="bisecting", random_state=0),
}


@pytest.mark.parametrize(
    ("kind", "name", "spoil"),
    [
        ("DBSCAN", "components_", lambda rows: rows[:, :2]),
        ("DBSCAN", "components_", lambda rows: np.tile(rows, 100)),
        ("DBSCAN", "components_", lambda rows: rows[:5]),
        ("DBSCAN", "components_", lambda rows: rows[:, 0]),
        ("DBSCAN", "components_", lambda rows: rows * np.nan),
        ("DBSCAN", "components_", lambda rows: sparse.csr_array(rows[:, :2])),
        ("DBSCAN", "core_sample_indices_", lambda cores: cores + 10**6),
        ("DBSCAN", "core_sample_indices_", lambda cores: cores - 10**6),
        ("DBSCAN", "core_sample_indices_", lambda cores: cores[:5]),
        ("DBSCAN", "core_sample_indices_", lambda cores: cores + 0.5),
        ("DBSCAN", "labels_", lambda labels: labels[:5]),
        ("DBSCAN", "labels_", lambda labels: labels[:, None]),
        ("HDBSCAN", "labels_", lambda labels: labels[:5]),
        ("HDBSCAN", "labels_", lambda labels: labels + 100),
        ("HDBSCAN", "labels_", lambda labels: np.append(-2, labels[1:])),
        ("HDBSCAN", "_rows", lambda rows: rows[:, :2]),
        ("HDBSCAN", "_rows", lambda rows: np.tile(rows, (2, 1))),
        ("HDBSCAN", "_floors", lambda core_sums: core_sums[:5]),
        ("bisecting", "cluster_centers_", lambda centers: centers[:, :2]),
        ("bisecting", "_forks", lambda forks: forks[:1]),
    ],
)
def test_attributes_that_do_not_fit_together(backend, kind, name, spoil):
    model = MODELS[kind]().fit(X)
    setattr(model, name, spoil(getattr(model, name)))
    with pytest.raises(ValueError, match=r"model|labels_|core_sample_indices_|NaN"):
        model.predict(X)


@pytest.mark.parametrize("kind", MODELS)
def test_a_replaced_width(kind):
    model = MODELS[kind]().fit(X)
    model.n_features_in_ = 6
    with pytest.raises(ValueError, match="6 features"):
        model.predict(np.tile(X, 2))


@pytest.mark.parametrize("kind", ["DBSCAN", "HDBSCAN"])
def test_rows_are_not_taken_for_distances_after_the_metric_is_replaced(kind):
    model = MODELS[kind](metric="canberra").fit(abs(X)).set_params(metric="euclidean")
    with pytest.raises(ValueError, match="does not hold together"):
        model.predict(abs(X))


def test_cutting_needs_the_labels_of_the_tree():
    model = HDBSCAN(metric="precomputed").fit(euclidean(X, X))
    model.labels_ = np.tile(model.labels_, 2)
    with pytest.raises(ValueError, match="80 rows in the tree and 160 labels_"):
        model.dbscan_clustering(1)


def test_core_points_that_are_set_by_hand_are_used():
    model = DBSCAN(1).fit(X)
    model.components_, model.core_sample_indices_, model.labels_ = [[0, 0, 0], [5, 5, 5]], [0, 2], [7, -1, 3]
    assert_array_equal(model.predict([[0, 0.5, 0], [5, 5, 5], [2, 2, 2]]), [7, 3, -1])
