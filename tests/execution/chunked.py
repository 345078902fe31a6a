"""The methods that take rows in chunks, and what it means for two of their results to agree."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust import PCA, FuzzyCMeans, GaussianMixture, KMeans

# Each takes a start, and gives the model and the fitted attributes and methods to compare.
MODELS = {
    "fuzzy": lambda start: (
        FuzzyCMeans(len(start), init=start),
        "cluster_centers_ labels_ objective_ partition_coefficient_ n_iter_ predict predict_proba transform score",
    ),
    "mixture": lambda start: (
        GaussianMixture(len(start), init_params="random", means_init=start, random_state=0),
        "weights_ means_ covariances_ lower_bound_ n_iter_ fit_predict predict predict_proba score_samples score bic",
    ),
    "pca": lambda start: (
        PCA(2, whiten=True),
        "components_ explained_variance_ mean_ noise_variance_ fit_transform transform score_samples score",
    ),
    "svd": lambda start: (PCA(2, svd_solver="full"), "components_ singular_values_"),
}


def outcome(name, x, start):
    """Fit a model, and return what it says of the same rows, on the host."""
    model, names = MODELS[name](start)
    values = {name: getattr(model.fit(x) if i == 0 else model, name) for i, name in enumerate(names.split())}
    return {name: np.asarray(value(x) if callable(value) else value) for name, value in values.items()}


def assert_agree(found, expected):
    for name, value in expected.items():
        assert found[name].dtype == value.dtype, name
        assert_allclose(found[name], value, rtol=1e-8, atol=1e-9, err_msg=name)


def kmeans_bytes(x, start, weights=None):
    model = KMeans(len(start), init=start).fit(x, sample_weight=weights)
    arrays = model.cluster_centers_, model.labels_, model.predict(x)
    return (
        [(a.dtype, np.asarray(a).tobytes()) for a in arrays],
        model.inertia_,
        model.n_iter_,
        model.score(x, None, weights),
    )


def with_empty_clusters(x):
    """Return a start in which two centres get no row."""
    return np.vstack([x[:4], x[:2] + 1e3 * np.ptp(x)])


def assert_nearest(x, model):
    gaps = x[:, None].astype(np.float64) - model.cluster_centers_
    assert_array_equal(model.labels_, np.square(gaps).sum(axis=2).argmin(axis=1))


def many_blobs(n, k, seed=0):
    """Return tight groups of very unequal size, sorted so that no chunk is typical, and their inertia."""
    rng = np.random.default_rng(seed)
    shares = 1 / np.arange(1, k + 1)
    groups = np.sort(np.concatenate([np.arange(k), rng.choice(k, n - k, p=shares / shares.sum())]))
    x = rng.normal(scale=100, size=(k, 4))[groups] + rng.normal(size=(n, 4))
    return x, sum(np.square(x[groups == j] - x[groups == j].mean(axis=0)).sum() for j in range(k))
