import numpy as np
import pytest
import sklearn.metrics

import gpuclust
from tests.samples import sample

pytestmark = pytest.mark.parametrize("name", ["calinski_harabasz_score", "davies_bouldin_score"])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("k", [2, 40])
def test_equals_scikit_learn_without_the_noise(backend, name, k, dtype):
    x, labels = sample("blobs", 300, 5, dtype), np.random.default_rng(0).integers(-1, k, 300)
    ours, theirs, kept = getattr(gpuclust, name), getattr(sklearn.metrics, name), labels >= 0
    assert ours(x, labels) == pytest.approx(theirs(x[kept].astype(float), labels[kept]), rel=1e-7)
    assert ours(x, labels, noise_label=None) == pytest.approx(theirs(x.astype(float), labels), rel=1e-7)


def test_neither_offset_nor_units_matter(backend, name):
    x, labels = np.rint(sample("blobs", 200, 3) * 8), np.arange(200) % 3
    score = getattr(gpuclust, name)
    assert score((x + 1e6).astype(np.float32), labels) == pytest.approx(score(x, labels), rel=1e-8)
    assert score(x * 1e-12, labels) == pytest.approx(score(x, labels), rel=1e-9)


def test_clusters_with_no_spread_score_as_in_scikit_learn(name):
    for x in np.ones((4, 2)), np.repeat([[0.0], [3.0]], 2, axis=0):
        assert getattr(gpuclust, name)(x, [0, 0, 1, 1]) == getattr(sklearn.metrics, name)(x, [0, 0, 1, 1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_equal_rows_have_no_spread_whatever_their_value(backend, name, dtype):
    score, expected = getattr(gpuclust, name), 1.0 if name.startswith("calinski") else 0.0
    labels, values = (
        np.repeat([0, 1, 2], [3, 41, 57]),
        sample("normal", 3, 30, dtype) * np.logspace(-3, 6, 30, dtype=dtype),
    )
    assert score(values[labels * 0], labels) == expected
    assert score(values[labels], labels) == expected


def test_hdbscans_rows_that_are_not_finite_are_left_out(backend, name):
    x, labels = sample("blobs", 90, 2), np.arange(90) % 6 - 3
    x[labels == -2], x[labels == -3] = np.inf, np.nan
    expected = getattr(sklearn.metrics, name)(x[labels >= 0], labels[labels >= 0])
    assert getattr(gpuclust, name)(x, labels) == pytest.approx(expected)


def test_one_cluster_is_refused(name):
    with pytest.raises(ValueError, match="Number of labels is 1"):
        getattr(gpuclust, name)(np.eye(3), [0, 0, -1])
