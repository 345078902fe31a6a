"""Fitted attributes that a user has replaced must give the right answer or a `ValueError`, and never reach a kernel."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from gpuclust import PCA, FuzzyCMeans, GaussianMixture, KernelPCA, KMeans, KMedoids, MiniBatchKMeans
from tests.samples import two_groups

X = two_groups(40, 5)
ROWS = "predict transform score"
DENSITIES = "predict predict_proba score_samples score bic"
# For each model, the methods that read each array.
READERS = [
    (KMeans(2), {"cluster_centers_": ROWS}),
    (MiniBatchKMeans(2), {"cluster_centers_": f"{ROWS} partial_fit"}),
    (FuzzyCMeans(2), {"cluster_centers_": f"{ROWS} predict_proba"}),
    (
        GaussianMixture(2, covariance_type="spherical", warm_start=True),
        dict.fromkeys(["weights_", "means_", "covariances_", "precisions_cholesky_"], f"{DENSITIES} fit"),
    ),
    (KMedoids(2), {"medoid_indices_": ROWS}),
    (
        PCA(2, whiten=True),
        {
            "mean_": "transform score inverse_transform",
            "components_": "transform score inverse_transform",
            "singular_values_": "transform inverse_transform",
            "explained_variance_": "score",
        },
    ),
    (
        KernelPCA(2, kernel="rbf", fit_inverse_transform=True),
        {
            "X_fit_": "transform",
            "eigenvalues_": "transform",
            "dual_coef_": "inverse_transform",
            "X_transformed_fit_": "inverse_transform",
        },
    ),
]


@pytest.mark.parametrize(("model", "readers"), READERS, ids=[type(model).__name__ for model, _ in READERS])
def test_arrays_of_the_wrong_shape_are_refused(model, readers):
    fitted = copy.deepcopy(model).set_params(random_state=0).fit(X)
    for name, methods in readers.items():
        right = getattr(fitted, name)
        wrong = [right[..., :-1], np.concatenate([right] * 40, axis=-1), right[None], right[:0], right.flat[0]]
        for value in wrong:
            changed = copy.deepcopy(fitted)
            vars(changed)[name] = value
            for method in methods.split():
                with pytest.raises(ValueError):
                    getattr(changed, method)(X[:, :2] if method == "inverse_transform" else X)


@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans, FuzzyCMeans])
def test_centres_set_by_hand(backend, kind):
    model, centers = kind(), [[0, 0, 0, 0, 0], [20, 0, 0, 0, 0], [9, 9, 9, 9, 9]]
    model.cluster_centers_ = centers
    assert_array_equal(model.predict(X), cdist(X, centers).argmin(axis=1))
    assert_allclose(model.transform(X), cdist(X, centers))
    for rows in np.ones((3, 2000)), X[:, :2] if kind is FuzzyCMeans else csr_array(X[:, :2]):
        with pytest.raises(ValueError, match=r"cluster_centers_ has shape \(3, 5\)"):
            model.score(rows)
    model.cluster_centers_ = np.full((3, 5), np.nan)
    with pytest.raises(ValueError, match="NaN"):
        model.predict(X)


def test_partial_fit_refuses_more_centres_than_it_has_counts_for():
    model = MiniBatchKMeans(2, random_state=0).partial_fit(X)
    model.cluster_centers_ = X[:30]
    with pytest.raises(ValueError, match="30 cluster_centers_ that it did not learn"):
        model.partial_fit(X)


@pytest.mark.parametrize("indices", [[0, 40], [-1, 3], [0.0, 1.0], []])
def test_medoids_must_be_columns_of_a_precomputed_matrix(indices):
    model = KMedoids(2, "precomputed", random_state=0).fit(matrix := cdist(X, X))
    model.medoid_indices_ = [5, 2, 7]
    assert_array_equal(model.transform(matrix), matrix[:, [5, 2, 7]])
    model.medoid_indices_ = indices
    with pytest.raises(ValueError, match="medoid_indices_"):
        model.predict(matrix)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("weights_", [-0.5, 1.5]),
        ("weights_", [0, 0]),
        ("means_", np.full((2, 5), np.nan)),
        ("precisions_cholesky_", [1, 0]),
        ("precisions_cholesky_", [1, np.inf]),
        ("covariance_type", "round"),
    ],
)
def test_a_mixture_that_is_no_density_is_refused(name, value):
    model = GaussianMixture(2, covariance_type="spherical", random_state=0).fit(X)
    setattr(model, name, value)
    with pytest.raises(ValueError, match=name):
        model.predict(X)


def test_principal_axes_set_by_hand(backend):
    model = PCA(3).fit(X)
    model.components_, model.mean_ = np.eye(5, dtype=int)[:2], np.ones(5, np.float32)
    assert_allclose(model.transform(X), X[:, :2] - 1)
    assert_allclose(model.inverse_transform(X[:, :2] - 1)[:, :2], X[:, :2])


@pytest.mark.parametrize(("fitted", "changed"), [("linear", "rbf"), ("rbf", "linear"), ("rbf", "precomputed")])
def test_a_kernel_changed_after_the_fit_is_refused(fitted, changed):
    model = KernelPCA(2, kernel=fitted).fit(X).set_params(kernel=changed)
    with pytest.raises(ValueError, match="changed since the fit"):
        model.transform(X)
