"""Pairs of a kernel and a loop that only an uncommon mix of dtype, width and metric reaches."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.decomposition import KernelPCA

import gpuclust
from gpuclust.backends.cuda import tuning
from gpuclust.prototype import pam
from tests.backends.cuda.cases import on_cuda, rows
from tests.oracle.distances import memberships
from tests.oracle.quality import silhouettes

pytestmark = [on_cuda, pytest.mark.usefixtures("backend")]


@pytest.mark.parametrize("many_columns", [1, 10**6])
@pytest.mark.parametrize(("dtype", "metric"), [(np.float32, "cityblock"), (np.float64, "euclidean")])
def test_nearest(monkeypatch, many_columns, dtype, metric):
    monkeypatch.setattr(tuning, "ARGMIN_MANY_COLUMNS", many_columns)
    x, y = np.split(rows("normal", 190, 4, dtype).round(), [40])  # Whole numbers tie, and so are rechecked.
    assert_array_equal(gpuclust.pairwise_distances_argmin_min(x, y, metric=metric)[0], cdist(x, y, metric).argmin(1))


def test_memberships_of_many_float64_centres():
    x, centers = np.split(rows("normal", 100, 20, np.float64), [60])
    assert_allclose(gpuclust.fuzzy_memberships(x, centers, 2), memberships(x, centers, 2), rtol=1e-9)


@pytest.mark.parametrize(
    ("dtype", "metric", "error"), [(np.float32, "cityblock", 2e-5), (np.float64, "euclidean", 1e-10)]
)
def test_silhouettes(dtype, metric, error):
    x = rows("normal", 90, 9, dtype)
    labels = np.arange(90) % 4
    expected = silhouettes(cdist(x, x, metric), labels)
    assert_allclose(gpuclust.silhouette_samples(x, labels, metric=metric), expected, atol=error)


@pytest.mark.parametrize(("d", "dtype"), [(9, np.float32), (20, np.float64)])
def test_no_swap_betters_medoids_found_with_no_matrix(monkeypatch, d, dtype):
    monkeypatch.setattr(pam, "_FEW_ROWS", 0)
    monkeypatch.setattr(pam, "matrix_pays", lambda *_: False)
    x = rows("normal", 70, d, dtype)
    model = gpuclust.KMedoids(3, random_state=0).fit(x)
    distances = cdist(x, x)
    medoids = model.medoid_indices_
    swaps = (np.where(np.arange(3) == j, row, medoids) for j in range(3) for row in range(len(x)))
    assert min(distances[:, swap].min(axis=1).sum() for swap in swaps) == pytest.approx(model.inertia_, rel=1e-5)


def test_kernel_pca_of_new_float64_rows():
    x, new = np.split(rows("normal", 110, 9, np.float64), [60])
    ours, usual = (model(2, kernel="rbf").fit(x).transform(new) for model in (gpuclust.KernelPCA, KernelPCA))
    assert_allclose(ours, usual, atol=1e-8)


def test_a_mini_batch_of_sparse_float32_rows():
    x = rows("normal", 60, 9)
    labels = cdist(x, x[:3]).argmin(axis=1)
    model = gpuclust.MiniBatchKMeans(3, init=x[:3], reassignment_ratio=0).partial_fit(csr_array(x))
    assert_allclose(model.cluster_centers_, [x[labels == j].mean(axis=0) for j in range(3)], atol=1e-5)
