import numpy as np
import pytest
from scipy.cluster import hierarchy
from sklearn.metrics import adjusted_rand_score

from gpuclust import cut, linkage
from gpuclust.backends import cuda_backend
from tests.samples import sample


def test_exactly_k_clusters_despite_inversions_and_ties():
    inverted = linkage(sample("normal", 200, 10), "centroid")
    tied = linkage(np.arange(10.0)[:, None])
    assert not hierarchy.is_monotonic(inverted) and np.ptp(tied[:, 2]) == 0
    for Z in inverted, tied:
        finer = np.arange(len(Z) + 1)
        for k in range(len(Z) + 1, 0, -1):
            labels = cut(Z, n_clusters=k)
            assert np.unique(labels).tolist() == list(range(k))
            assert len(set(zip(finer, labels, strict=True))) == finer.max() + 1  # Each cut is nested in the next.
            finer = labels


@pytest.mark.parametrize("k", [1, 2, 7, 59])
def test_labels_are_those_of_scipys_cut_tree(k):
    Z = hierarchy.average(sample("blobs", 60, 2))
    np.testing.assert_array_equal(cut(Z, k), hierarchy.cut_tree(Z, k).ravel())


@pytest.mark.parametrize("method", ["ward", "centroid", "median"])
def test_a_bound_on_the_distance_is_scipys(method):
    Z = hierarchy.linkage(sample("normal", 80, 6), method)
    for distance in [0, *Z[::7, 2], np.inf]:
        assert adjusted_rand_score(cut(Z, distance=distance), hierarchy.fcluster(Z, distance, "distance")) == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_narrow_height_is_within_the_number_that_it_stands_for(dtype):
    for height in 0.1, 0.3, 0.7:
        Z = np.array([[0, 1, height, 2]], dtype)
        assert cut(Z, distance=height).tolist() == [0, 0] and cut(Z, distance=0.999 * height).tolist() == [0, 1]


def test_one_row_and_deep_trees():
    assert cut(np.empty((0, 4)), 1).tolist() == [0]
    assert np.bincount(cut(linkage(np.arange(3000.0)[:, None] ** 2), 3)).tolist() == [2998, 1, 1]


def test_a_device_matrix_gives_device_labels(gpu):
    assert cut(cuda_backend().asarray([[0, 1, 1.0, 2], [2, 3, 4.0, 3]]), 2).get().tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("Z", "options", "message"),
    [
        ([[0, 1, 1, 2]], {}, "exactly one"),
        ([[0, 1, 1, 2]], {"n_clusters": 1, "distance": 1}, "exactly one"),
        ([[0, 1, 1, 2]], {"n_clusters": 3}, "n_clusters=3"),
        ([[0, 1, 1, 2]], {"n_clusters": 0}, "at least 1"),
        ([[0, 1, 1, 2]], {"distance": np.nan}, "distance must be"),
        ([[0, 1, 1]], {"n_clusters": 1}, "shape"),
        ([[0, 2, 1, 2]], {"n_clusters": 1}, "Row 0 of Z merges cluster 2"),
        ([[0, -1, 1, 2]], {"n_clusters": 1}, "cluster -1"),
        ([[0, np.nan, 1, 2]], {"distance": 1}, "cluster nan"),
        ([[0, 2.0**32 + 1, 1, 2]], {"distance": 1}, "does not exist"),
        ([[0, 0.5, 1, 2]], {"n_clusters": 1}, "cluster 0.5"),
        ([[0, 1, 1, 2], [1, 3, 2, 3]], {"n_clusters": 1}, "cluster 1 more than once"),
        ([[0, 1, np.nan, 2]], {"n_clusters": 1}, "height nan"),
    ],
)
def test_bad_input(Z, options, message):
    with pytest.raises(ValueError, match=message):
        cut(Z, **options)
