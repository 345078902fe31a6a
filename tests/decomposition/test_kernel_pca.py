import pickle

import numpy as np
import pytest
import sklearn.decomposition
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_circles
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.utils.estimator_checks import check_estimator

from gpuclust import KernelPCA
from gpuclust.backends.cuda import tuning
from gpuclust.backends.protocol.linalg import KernelFunction, KernelKind
from tests.samples import sample


def stretched(n, d, dtype=np.float64, seed=0):
    """Rows whose components are distinct, so that eigenvectors can be compared."""
    return ((sample("normal", n, d, seed=seed) + 0.3) * 2 * 0.7 ** np.arange(d)).astype(dtype)


def assert_same_embedding(x, new, tolerance, **options):
    ours = KernelPCA(**options)
    theirs = sklearn.decomposition.KernelPCA(**{**options, "eigen_solver": "dense"})
    found = ours.fit_transform(x)
    expected = theirs.fit_transform(x.astype(float))
    assert found.dtype == x.dtype
    assert_allclose(ours.eigenvalues_, theirs.eigenvalues_, rtol=tolerance)
    assert_allclose(found, expected, atol=tolerance * abs(expected).max())
    assert_allclose(ours.transform(new), theirs.transform(new.astype(float)), atol=tolerance * abs(expected).max())
    return ours, theirs


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n", "d"), [(40, 3), (200, 3), (200, 20)])
@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear", "cosine"])
def test_equals_a_dense_decomposition(backend, kernel, n, d, dtype):
    x = stretched(n, d, dtype)
    new = stretched(9, d, dtype, seed=1)
    tolerance = 3e-4 if dtype == np.float32 else 1e-8
    model, _ = assert_same_embedding(x, new, tolerance, n_components=3, kernel=kernel)
    assert model.backend_ == backend.name


@pytest.mark.parametrize(
    "options",
    [
        {"kernel": "sigmoid", "gamma": 0.01, "coef0": 0},
        {"kernel": "poly", "degree": 2.5, "coef0": 50},
        {"kernel": "poly", "degree": 8, "gamma": 0.01},
        {"kernel": "rbf", "eigen_solver": "dense"},
        {"kernel": lambda a, b, scale: np.exp(-scale * abs(a - b).sum()), "kernel_params": {"scale": 0.1}},
    ],
)
def test_other_kernels_and_solvers(backend, options):
    assert_same_embedding(stretched(60, 3), stretched(5, 3, seed=1), 1e-8, n_components=2, **options)


@pytest.mark.parametrize("n", [50, 250])
def test_precomputed(backend, n):
    x, new = stretched(n, 3), stretched(5, 3, seed=1)
    matrices = pairwise_kernels(x, metric="rbf"), pairwise_kernels(new, x, metric="rbf")
    assert_same_embedding(*matrices, 1e-8, n_components=2, kernel="precomputed")
    assert_array_equal(matrices[0], pairwise_kernels(x, metric="rbf"))


def test_many_components_and_restarts():
    x = sample("normal", 1000, 30)
    assert_same_embedding(x, sample("normal", 5, 30, seed=1), 1e-6, n_components=12, kernel="rbf")


@pytest.mark.parametrize(("d", "name"), [(3, "rbf"), (20, "rbf"), (3, "poly")])
def test_blocks_that_do_not_fit_are_worked_out_again(backend, monkeypatch, d, name):
    monkeypatch.setattr(tuning, "LINALG_BLOCK_VALUES", 20_000)
    n = 1001 if backend.name == "numpy" else 300
    x = stretched(n, d)
    vectors = sample("normal", n, 10)
    kind = KernelKind.GAUSSIAN if name == "rbf" else KernelKind.POLYNOMIAL
    function = KernelFunction(kind, gamma=1 / d, degree=3, coef0=1)
    results = []
    for cache_bytes in 0, 4 * n * n, 2**30:
        with backend.linalg.kernel_operator(backend.asarray(x), function, cache_bytes) as operator:
            results += [backend.to_host(operator(backend.asarray(vectors))) for _ in range(2)]
    assert len({result.tobytes() for result in results}) == 1
    assert_allclose(results[0], pairwise_kernels(x, metric=name) @ vectors, rtol=1e-8, atol=1e-8)


def test_little_memory_takes_the_matrix_in_blocks_and_refuses_to_decompose_all_of_it(monkeypatch):
    x = stretched(2500, 2)
    roomy = KernelPCA(2, kernel="rbf").fit_transform(x)
    monkeypatch.setattr("gpuclust.backends.numpy.backend.NumpyBackend.free_memory", lambda self: 10**7)
    assert_array_equal(KernelPCA(2, kernel="rbf").fit_transform(x), roomy)
    with pytest.raises(MemoryError, match=r"0\.20 GB.*n_landmarks"):
        KernelPCA(kernel="rbf").fit(x)


def test_rings_come_apart(backend):
    x, ring = make_circles(300, factor=0.2, noise=0.05, random_state=0)
    first = KernelPCA(2, kernel="rbf", gamma=5).fit_transform(x)[:, 0]
    low, high = sorted((first[ring == 0], first[ring == 1]), key=np.mean)
    assert low.max() < high.min()


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_an_offset_changes_nothing(backend, kernel):
    x = (np.rint(stretched(200, 3) * 64) / 64).astype(np.float32)
    near, far = (KernelPCA(2, kernel=kernel).fit(rows).transform(rows) for rows in (x, x + 1e4))
    assert_allclose(far, near, atol=1e-4)


@pytest.mark.parametrize("n", [30, 250])
@pytest.mark.parametrize("options", [{"kernel": "linear"}, {"kernel": "poly", "degree": 1}])
def test_components_with_no_variance(backend, options, n):
    x = stretched(n, 2)
    model = KernelPCA(4, **options).fit(x)
    assert_array_equal(model.eigenvalues_ > 0, [True, True, False, False])
    assert not model.transform(x)[:, 2:].any()
    assert KernelPCA(4, remove_zero_eig=True, **options).fit_transform(x).shape == (n, 2)
    assert KernelPCA(**options).fit_transform(x).shape == (n, 2)


@pytest.mark.parametrize("n", [1, 20, 250])
def test_equal_rows(n):
    assert not KernelPCA(2, kernel="rbf").fit_transform(np.full((n, 2), 0.1)).any()


@pytest.mark.parametrize("n", [100, 600])
def test_rows_that_are_all_unlike(n):
    assert_allclose(KernelPCA(3, kernel="rbf", gamma=1e300).fit(stretched(n, 2, np.float32)).eigenvalues_, 1, rtol=1e-5)


def test_landmarks_give_the_pca_of_nystroem_features(backend):
    x, new = stretched(300, 3), stretched(5, 3, seed=1)
    model = KernelPCA(3, kernel="rbf", gamma=0.3, n_landmarks=40, random_state=0)
    found = model.fit_transform(x)
    assert model.X_fit_.shape == (40, 3)
    features = Nystroem(gamma=0.3, n_components=40).fit(model.X_fit_)
    theirs = sklearn.decomposition.KernelPCA(3, eigen_solver="dense").fit(features.transform(x))
    assert_allclose(found, theirs.transform(features.transform(x)), atol=1e-8)
    assert_allclose(model.transform(new), theirs.transform(features.transform(new)), atol=1e-8)


def test_more_landmarks_come_closer_in_float32():
    x = stretched(3000, 2, np.float32)
    exact, *others = (
        KernelPCA(2, kernel="rbf", n_landmarks=m, random_state=0).fit_transform(x) for m in (None, 30, 300)
    )
    rough, close = (np.linalg.norm(other - exact) / np.linalg.norm(exact) for other in others)
    assert close < min(1e-3, rough / 10)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "cosine"])
def test_inverse_transform(backend, kernel):
    x = stretched(60, 3)
    options = {"n_components": 3, "kernel": kernel, "alpha": 0.1, "fit_inverse_transform": True}
    ours, theirs = assert_same_embedding(x, x[:5], 1e-8, **options)
    assert_allclose(ours.inverse_transform(ours.transform(x)), theirs.inverse_transform(theirs.transform(x)), atol=1e-7)
    with pytest.raises(NotFittedError, match="fit_inverse_transform=True"):
        KernelPCA(2).fit(x).inverse_transform(x[:, :2])


def test_too_few_iterations_warn():
    with pytest.warns(ConvergenceWarning, match="after 1 iterations"):
        KernelPCA(2, kernel="rbf", max_iter=1).fit(stretched(300, 3))


def test_device_rows_stay_there_and_the_model_pickles_without_them(backend):
    x = stretched(200, 3, np.float16)
    model = KernelPCA(2, kernel="rbf")
    coordinates = model.fit_transform(backend.asarray(x))
    assert isinstance(coordinates, backend.xp.ndarray)
    assert_allclose(pickle.loads(pickle.dumps(model)).transform(x), backend.to_host(coordinates), atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "gauss"}, "kernel must be one of"),
        ({"n_components": 0}, "n_components must be"),
        ({"gamma": -1}, "gamma must be"),
        ({"n_landmarks": 0}, "n_landmarks must be"),
        ({"kernel": "precomputed"}, "square matrix"),
        ({"kernel": "precomputed", "fit_inverse_transform": True}, "Cannot fit_inverse_transform"),
        ({"kernel": "poly", "degree": 400, "n_components": 2}, "not finite"),
        ({"kernel": "poly", "degree": 0.5, "coef0": -1}, "fractional degree"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        KernelPCA(**options).fit(stretched(200, 2))


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_scikit_learns_checks(kernel):
    check_estimator(KernelPCA(kernel=kernel), on_skip=None)


def test_centring_takes_any_offset_off_each_row_and_column():
    model = KernelPCA(1, kernel="precomputed").fit([[1, 2], [3, 40]])  # Centred, it is [[9, -9], [-9, 9]].
    assert model.eigenvalues_ == pytest.approx([18])


def test_a_singular_inverse_transform_is_an_error_that_names_alpha(backend):
    with pytest.raises(ValueError, match="singular with alpha=0"):
        KernelPCA(1, alpha=0, fit_inverse_transform=True).fit([[-1.0], [0.0], [1.0]])


@pytest.mark.parametrize("count", [2, 25])
def test_components_just_above_the_rounding_of_the_kernel(count):
    x = sample("normal", 1500, 40, np.float32)
    found = KernelPCA(count, kernel="rbf", gamma=1e-6).fit(x).eigenvalues_
    linear = np.linalg.svd(x - x.mean(axis=0, dtype=float), compute_uv=False)[:count] ** 2
    assert_allclose(found, 2e-6 * linear, atol=4 * len(x) * np.finfo(np.float32).eps)
