import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.cluster import BisectingKMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuclust import DivisiveClustering, cut, pairwise_distances, use_backend
from gpuclust.hierarchy.bisecting import Bisecting
from tests.oracle.hierarchy import diana
from tests.samples import sample, two_groups

METHODS = ["diana", "bisecting"]


def whole_tree(x, **options):
    return DivisiveClustering(None, 0, **options).fit(x).linkage_


@parametrize_with_checks([DivisiveClustering(), DivisiveClustering(method="bisecting")])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_diana_equals_r(backend):
    """The answer is `as.hclust(diana(x))` from R's cluster package, version 2.1.8."""
    x = [[0.13, -0.13], [0.64, 0.1], [-0.54, 0.36], [1.3, 0.95], [-0.7, -1.27], [-0.62, 0.04], [-2.33, -0.22]]
    x += [[-1.25, -0.73], [-0.54, -0.32], [0.41, 1.04], [-0.13, 1.37], [-0.67, 0.35]]
    merges = [[2, 11], [5, 12], [0, 1], [9, 10], [8, 13], [4, 7], [14, 16], [3, 15], [6, 17], [18, 19], [20, 21]]
    heights = [0.130384, 0.329848, 0.559464, 0.632851, 0.682495, 0.770779, 1.333642, 1.490403, 1.938917, 2.235733]
    np.testing.assert_allclose(whole_tree(x)[:, :3], np.column_stack([merges, [*heights, 3.813896]]), atol=1e-6)


@pytest.mark.parametrize(("kind", "d"), [("blobs", 2), ("outlier", 3)])
def test_diana_follows_its_definition(backend, kind, d):
    x = sample(kind, 50 if backend.name == "cuda" else 300, d)
    np.testing.assert_allclose(hierarchy.cophenet(whole_tree(x)), squareform(diana(cdist(x, x))), rtol=1e-9)


@pytest.mark.parametrize(
    ("kind", "d", "metric"),
    [
        ("normal", 40, "euclidean"),
        ("far_groups", 20, "euclidean"),
        ("lattice", 4, "cityblock"),
        ("normal", 5, "cosine"),
    ],
)
def test_diana_on_awkward_rows(kind, d, metric):
    x = sample(kind, 200, d)
    distances = squareform(pdist(x, metric))
    for found in whole_tree(x, metric=metric), whole_tree(distances, metric="precomputed"):
        np.testing.assert_allclose(hierarchy.cophenet(found), squareform(diana(distances)), rtol=1e-8)


def test_diana_on_precomputed_distances_and_tables(backend):
    table = pd.DataFrame({"size": [1.0, 2.0, None, 9.0, 7.5], "colour": ["red", "red", "blue", "green", "green"]})
    distances = pairwise_distances(table, metric="gower")
    for found in whole_tree(table, metric="gower"), whole_tree(distances, metric="precomputed"):
        np.testing.assert_allclose(hierarchy.cophenet(found), squareform(diana(distances)))


def test_diana_takes_linear_memory():
    x = sample("blobs", 10_000, 2)
    DivisiveClustering().fit(x[:100])
    tracemalloc.start()
    DivisiveClustering().fit(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(x) ** 2


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("k", [1, 2, 7, 120])
def test_the_tree_is_valid_and_agrees_with_the_labels(method, k):
    x = sample("blobs", 120, 3)
    model = DivisiveClustering(k, method=method, random_state=0).fit(x)
    Z = model.linkage_
    assert Z.shape == (119, 4) and hierarchy.is_valid_linkage(Z) and hierarchy.is_monotonic(Z)
    assert model.n_clusters_ == k == len(set(model.labels_))
    np.testing.assert_array_equal(cut(Z, k), model.labels_)
    for node in hierarchy.to_tree(Z, rd=True)[1][-k:]:
        rows = x[node.pre_order()]
        spread = np.sqrt(2 * rows.var(axis=0).sum() * len(rows))
        if node.id > 240 - k - 1:
            assert node.dist == pytest.approx(cdist(rows, rows).max() if method == "diana" else spread)


@pytest.mark.parametrize("method", METHODS)
def test_a_threshold_splits_what_reaches_it(method):
    x = sample("blobs", 150, 2)
    heights = whole_tree(x, method=method, random_state=0)[:, 2]
    model = DivisiveClustering(None, heights[-6], method, random_state=0).fit(x)
    assert model.n_clusters_ == 1 + np.count_nonzero(heights >= heights[-6])
    assert all(pdist(x[model.labels_ == label]).max(initial=0) < heights[-6] for label in set(model.labels_))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_bisecting_predicts_its_own_labels(backend, dtype):
    x = sample("blobs", 200, 5, dtype) + dtype(1e4)
    model = pickle.loads(pickle.dumps(DivisiveClustering(6, method="bisecting", random_state=0).fit(x)))
    np.testing.assert_array_equal(model.predict(x), model.labels_)
    np.testing.assert_array_equal(model.predict(x[7:8]), model.labels_[7:8])
    means = np.array([x[model.labels_ == label].mean(axis=0, dtype=np.float64) for label in range(6)])
    np.testing.assert_allclose(model.cluster_centers_, means, atol=0.05)
    assert model.inertia_ == pytest.approx(np.square(x - model.cluster_centers_[model.labels_], dtype=float).sum())
    assert model.cluster_centers_.dtype == dtype and model.backend_ == backend.name


def test_bisecting_is_as_good_as_scikit_learns_and_repeatable():
    x = sample("blobs", 3000, 4)
    ours = [DivisiveClustering(10, method="bisecting", random_state=seed).fit(x) for seed in (0, 0, 1, 2, 3)]
    theirs = [BisectingKMeans(10, random_state=seed).fit(x).inertia_ for seed in range(5)]
    assert ours[0].linkage_.tobytes() == ours[1].linkage_.tobytes()
    assert np.mean([model.inertia_ for model in ours]) < 1.02 * np.mean(theirs)


def test_bisecting_sets_a_far_row_apart_first():
    x = sample("blobs", 200_000, 2)
    x[5] = 1e6  # Too light to move a centre by much, beside the variance that it adds.
    for seed in range(3):
        assert sorted(np.bincount(DivisiveClustering(method="bisecting", random_state=seed).fit_predict(x)))[0] == 1


def test_only_bisecting_predicts():
    x = two_groups(20, 2)
    assert not hasattr(DivisiveClustering(), "predict")
    model = DivisiveClustering(1, method="bisecting").fit(x)
    assert not model.predict(x).any()
    assert not hasattr(model.set_params(method="diana").fit(x), "cluster_centers_")


def test_equal_rows_are_split_if_they_must_be(backend):
    x = np.repeat([[0.1], [0.7]], 7, axis=0)
    assert len(set(DivisiveClustering(5).fit_predict(x))) == 5
    with pytest.warns(ConvergenceWarning, match="fewer distinct rows"):
        assert len(set(DivisiveClustering(5, method="bisecting").fit_predict(x))) == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": None}, "Exactly one"),
        ({"n_clusters": 6}, "n_clusters=6"),
        ({"method": "ward"}, "method must be"),
        ({"method": "bisecting", "metric": "cosine"}, "only with the euclidean"),
        ({"metric": "precomputed"}, "square"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises(ValueError, match=message):
        DivisiveClustering(**options).fit(sample("normal", 5, 2))


@pytest.mark.parametrize(("d", "size", "gap"), [(2, 5, 100), (10, 3, -100)])
def test_the_sample_of_a_split_hides_no_far_group(d, size, gap):
    x = np.random.default_rng(0).normal(size=(20_000 + size, d))
    x[-size:] += gap
    for seed in range(10):
        labels = DivisiveClustering(2, method="bisecting", random_state=seed).fit(x).labels_
        assert np.bincount(labels).tolist() == [20_000, size]


@pytest.mark.parametrize("kind", ["blobs", "outlier", "duplicates"])
def test_batches_do_not_change_the_tree(monkeypatch, kind):
    x = sample(kind, 1500, 3)
    model = DivisiveClustering(60, method="bisecting", random_state=0)
    in_batches, split = model.fit(x).linkage_, Bisecting.split
    monkeypatch.setattr(Bisecting, "split", lambda rule, groups: [split(rule, [group])[0] for group in groups])
    assert model.fit(x).linkage_.tobytes() == in_batches.tobytes()
    np.testing.assert_array_equal(cut(in_batches, 13), model.set_params(n_clusters=13).fit(x).labels_)


def test_bisecting_parts_rows_that_are_barely_distinct():
    """In the first, means round onto the rows. In the second, a sample sees only the mean."""
    steps = np.random.default_rng(0).integers(3, size=(100, 3))
    for x in (1 + steps * 2.0**-23).astype(np.float32), np.r_[np.zeros(5000), -1, 1][:, None]:
        k = len(np.unique(x, axis=0))
        model = DivisiveClustering(k, method="bisecting", random_state=0).fit(x)
        assert model.inertia_ == 0
        np.testing.assert_array_equal(model.predict(x), model.labels_)


def launches_and_waits(gpu, model, x):
    gpu.forget_traffic()
    with use_backend("cuda"):
        model.fit(x)
    return np.array([len(gpu.launches), gpu.waits + len(gpu.downloads)])


def test_the_launches_and_waits_of_bisecting_grow_with_the_depth(gpu):
    """The rows are the leaves of a balanced binary tree, so every level takes the same few iterations."""
    digits = np.arange(64)[:, None] >> np.arange(6) & 1
    x = digits @ 10.0 ** np.arange(6)[:, None]
    models = [DivisiveClustering(2**depth, method="bisecting", random_state=0) for depth in (2, 4, 6)]
    shallow, middle, deep = (launches_and_waits(gpu, model, x) for model in models)
    assert (deep - middle <= middle - shallow).all()  # 48 more splits, against 12.
    assert (deep < 2 * 63).all()


def test_diana_does_not_wait_for_each_row_that_moves(gpu):
    model = DivisiveClustering(2)
    _, waits = launches_and_waits(gpu, model, two_groups(400, 2))
    assert np.bincount(model.labels_).tolist() == [200, 200]
    assert waits < 25
