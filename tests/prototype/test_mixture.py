import inspect
import pickle
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import mixture
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from gpuclust import GaussianMixture, KMeans
from gpuclust.backends import cuda_backend, is_on_device
from tests.samples import KINDS, sample, two_groups

cut_short = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
each_kind = pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
ARRAYS = "weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"


def given_start(kind, means, precision=0.1):
    k, d = means.shape
    matrix = np.eye(d) + 0.1
    shapes = {"full": np.tile(matrix, (k, 1, 1)), "tied": matrix, "diag": np.ones((k, d)), "spherical": np.ones(k)}
    start = {"weights_init": np.full(k, 1 / k), "means_init": means.astype(float)}
    return {"n_components": k, "covariance_type": kind, "precisions_init": precision * shapes[kind], **start}


def variances(model):
    """Return them as (k, d), or a shape that broadcasts to it."""
    values = model.covariances_
    if model.covariance_type in ("full", "tied"):
        return np.diagonal(values, axis1=-2, axis2=-1)
    return values.reshape(len(values), -1)


@each_kind
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("d", [1, 9])
def test_a_fit_and_every_method_agree_with_scikit_learn(backend, kind, d, dtype):
    x = (sample("normal", 300, d) + np.arange(300)[:, None] % 3 * 1.5).astype(dtype)
    options = {**given_start(kind, x[:3]), "reg_covar": 1e-3, "tol": 1e-2}
    ours = GaussianMixture(**options)
    theirs = mixture.GaussianMixture(**options)
    wide = x.astype(float)
    assert_array_equal(ours.fit_predict(x), theirs.fit_predict(wide))
    assert (ours.n_iter_, ours.converged_, ours.backend_) == (theirs.n_iter_, True, backend.name)
    tolerance = 1e-4 if dtype == np.float32 else 1e-9
    for name in (*ARRAYS, "lower_bound_", "lower_bounds_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=tolerance, atol=tolerance)
        assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name))
    for name in "predict", "predict_proba", "score_samples", "score", "bic", "aic":
        assert_allclose(getattr(ours, name)(x), getattr(theirs, name)(wide), rtol=tolerance, atol=tolerance)
    assert {ours.means_.dtype, ours.predict_proba(x).dtype, ours.score_samples(x).dtype} == {np.dtype(dtype)}


@each_kind
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_answers_follow_every_change_to_the_fitted_arrays(kind, dtype):
    x = two_groups(100, 8).astype(dtype) / 8
    model = GaussianMixture(2, covariance_type=kind, random_state=0).fit(x)
    theirs = mixture.GaussianMixture()

    def assert_agrees(rows=x):
        vars(theirs).update(vars(model))
        assert_allclose(model.score_samples(rows), theirs.score_samples(rows.astype(float)), rtol=1e-4, atol=1e-4)

    assert_agrees()
    for name in "weights_", "means_", "precisions_cholesky_":
        old = getattr(model, name)
        old.flat[-1] *= 0.5
        assert_agrees()
        setattr(model, name, np.asfortranarray(old * 1.5))
        assert_agrees()
    old = model.means_
    model.means_ = model.means_.copy()
    old[:] = 0  # It is no longer the model's.
    assert_agrees(x.astype(float))
    model.fit(x + 1)
    assert_agrees()


def test_a_change_of_covariance_type_alone_is_noticed():
    model = GaussianMixture(2, covariance_type="tied", random_state=0).fit(x := two_groups(100, 2))
    model.covariances_ = model.precisions_cholesky_ = np.array([[1.0, 0.5], [0.25, 2.0]])  # Or two diagonals.
    model.score(x)
    vars(theirs := mixture.GaussianMixture()).update(vars(model.set_params(covariance_type="diag")))
    assert model.score(x) == pytest.approx(theirs.score(x))


@pytest.mark.parametrize("kind", ["full", "tied"])
def test_a_model_set_by_hand_with_lower_triangles(kind):
    x = sample("normal", 50, 6)
    model = GaussianMixture(covariance_type=kind)
    theirs = mixture.GaussianMixture()
    spreads = np.array([np.cov(x[:20].T), np.cov(x[20:].T)])[0 if kind == "tied" else ...]
    model.weights_ = np.array([0.25, 0.75])
    model.means_ = x[:2]
    model.covariances_ = spreads
    model.precisions_cholesky_ = np.linalg.cholesky(np.linalg.inv(spreads))
    vars(theirs).update(vars(model))
    assert_allclose(model.score_samples(x), theirs.score_samples(x), rtol=1e-9)
    with pytest.raises(ValueError, match="X has 5 features, but means_ has 6"):
        model.predict(x[:, :5])
    model.means_ = x[:3]
    with pytest.raises(ValueError, match=r"weights_ must have the shape \(3,\)"):
        model.predict(x)


def test_an_edit_after_a_warm_start_of_no_iterations_is_noticed():
    model = GaussianMixture(2, random_state=0).fit(x := two_groups(100, 2))
    labels = model.set_params(warm_start=True, max_iter=0).fit(x).predict(x)
    model.means_[:] = model.means_[::-1].copy()
    assert_array_equal(model.predict(x), 1 - labels)


def test_what_predict_keeps_is_not_saved_and_goes_with_the_model():
    model = GaussianMixture(2, random_state=0).fit(x := two_groups(100, 2))
    before = pickle.dumps(model)
    model.predict(x)
    kept = weakref.ref(model._mixture())
    assert kept() is model._mixture()
    assert pickle.dumps(model) == before
    del model
    assert kept() is None


def test_samples_follow_edited_covariances():
    model = GaussianMixture(covariance_type="diag", random_state=0).fit(sample("normal", 100, 2))
    model.sample()
    model.covariances_[:] = [4, 25]
    assert_allclose(model.sample(10_000)[0].std(axis=0), [2, 5], rtol=0.03)
    model.covariances_[0, 0] = -1
    with pytest.raises(ValueError, match="positive definite"):
        model.sample()


def test_it_takes_scikit_learns_parameters():
    ours, theirs = (inspect.signature(model).parameters for model in (GaussianMixture, mixture.GaussianMixture))
    assert list(ours) == list(theirs)
    assert [name for name in ours if ours[name].default != theirs[name].default] == ["tol", "reg_covar"]


@each_kind
@pytest.mark.parametrize("d", [2, 8])
def test_float32_far_from_the_origin(backend, kind, d):
    x = (two_groups(2000, d) + 3e4).astype(np.float32)
    model = GaussianMixture(2, covariance_type=kind, random_state=0).fit(x)
    assert_allclose(variances(model), 1, atol=0.15)
    assert adjusted_rand_score(model.predict(x), np.arange(2000) % 2) == 1


@each_kind
@pytest.mark.parametrize(("scale", "dtype"), [(1e-5, np.float64), (1e-5, np.float32), (1e-25, np.float32)])
def test_the_default_reg_covar_follows_small_data(backend, kind, scale, dtype):
    x = (two_groups(2000, 2) * scale).astype(dtype)
    model = GaussianMixture(2, covariance_type=kind, random_state=0).fit(x)
    assert_allclose(variances(model), scale**2, rtol=0.15)
    assert adjusted_rand_score(model.predict(x), np.arange(2000) % 2) == 1


@each_kind
def test_the_reg_covar_of_each_feature(kind):
    x = np.array([[0.0, 7.0, 0.0], [10.0, 7.0, 0.2]]).repeat(5, axis=0)  # Variances of 25, 0 and 0.01.
    wanted = (1e-6 + 1e-8) / 2 if kind == "spherical" else np.array([1e-6, 1e-6, 1e-8])
    assert_allclose(variances(GaussianMixture(2, covariance_type=kind).fit(x)) / wanted, 1)
    assert_allclose(variances(GaussianMixture(2, covariance_type=kind, reg_covar=0.5).fit(x)), 0.5)
    with pytest.raises(ValueError, match="ill-defined empirical covariance"):
        GaussianMixture(2, covariance_type=kind, reg_covar=0).fit(x)


@cut_short
@each_kind
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_mean_that_moves_far_keeps_its_variance(backend, kind, dtype):
    x = sample("normal", 200, 8, dtype)
    model = GaussianMixture(**given_start(kind, x[:1] + 1e9), max_iter=1).fit(x)
    wanted = x.astype(float).var(axis=0)
    assert_allclose(variances(model).ravel(), wanted.mean() if kind == "spherical" else wanted, rtol=1e-5)


@cut_short
def test_a_nearly_empty_component_moves_to_its_likeliest_rows_in_float32_too(backend):
    x = np.array([[-1], [0], [1]], np.float32)
    model = GaussianMixture(**given_start("diag", np.array([[0], [8.65]]), 1), max_iter=1).fit(x)
    assert model.weights_[1] < 2.0**-40
    assert model.means_[1, 0] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("kind", ["full", "tied"])
def test_collinear_float32_features(backend, kind):
    x = two_groups(400, 7) * 100
    x = np.column_stack([x, x[:, 1] - x[:, 2]]).astype(np.float32)
    options = {**given_start(kind, x[:2], 1e-4), "reg_covar": 1e-6, "tol": 1e-3}
    ours = GaussianMixture(**options).fit(x)
    theirs = mixture.GaussianMixture(**options).fit(x.astype(float))
    assert ours.score(x) == pytest.approx(theirs.score(x.astype(float)), abs=1e-4)


@pytest.mark.parametrize("gap", [20, 500, 1e6])  # Whitening in float32, in float64, and none.
def test_a_tied_covariance_at_any_spread_of_the_means(backend, gap):
    x = (sample("normal", 300, 8) + np.arange(300)[:, None] % 2 * gap).astype(np.float32)
    model = GaussianMixture(**given_start("tied", x[:2]), reg_covar=0).fit(x)
    wanted = (np.cov(x[::2].T, bias=True) + np.cov(x[1::2].T, bias=True)) / 2
    assert_allclose(model.covariances_, wanted, atol=1e-4)


@cut_short
@each_kind
@pytest.mark.parametrize("data", KINDS)
def test_the_density_never_falls_on_awkward_rows(kind, data):
    x = sample(data, 400, 9, np.float32)
    model = GaussianMixture(4, covariance_type=kind, tol=0, max_iter=8, random_state=0).fit(x)
    assert np.diff([*model.lower_bounds_, model.score(x)]).min() > -1e-4
    assert_allclose(model.predict_proba(x).sum(axis=1), 1, rtol=1e-5)


@each_kind
def test_the_default_start_is_the_clusters_of_k_means(backend, kind):
    x = sample("blobs", 300, 3)
    model = GaussianMixture(5, covariance_type=kind, max_iter=0, reg_covar=0, random_state=0).fit(x)
    labels = KMeans(5, random_state=0).fit(x).labels_
    groups = [x[labels == j] for j in range(5)]
    weights = np.array([len(g) / 300 for g in groups])
    spreads = np.array([g.var(axis=0) for g in groups])
    assert_allclose(model.weights_, weights)
    assert_allclose(model.means_, [g.mean(axis=0) for g in groups])
    wanted = {"tied": weights @ spreads, "spherical": spreads.mean(axis=1, keepdims=True)}.get(kind, spreads)
    assert_allclose(variances(model), wanted)
    assert (model.n_iter_, model.converged_, model.lower_bound_) == (0, False, -np.inf)


@pytest.mark.parametrize("kind", ["full", "diag"])
@pytest.mark.parametrize("start", ["k-means++", "random", "random_from_data"])
def test_the_other_starts(backend, kind, start):
    x = two_groups(60, 2)
    options = {"covariance_type": kind, "init_params": start, "tol": 1e-7, "random_state": 1}
    first, second = (GaussianMixture(2, **options, max_iter=500).fit(x) for _ in range(2))
    assert adjusted_rand_score(first.predict(x), np.arange(60) % 2) == 1
    assert first.covariances_.tobytes() == second.covariances_.tobytes()


@each_kind
@pytest.mark.parametrize("tol", ["auto", 1e-3])
@pytest.mark.parametrize("d", [1, 2, 10])
def test_a_random_start_finds_far_groups(kind, tol, d):
    groups = np.arange(900) % 3
    x = sample("normal", 900, d) + np.array([[0] * d, [50] * d, [100] + [-30] * (d - 1)])[groups]
    for seed in range(3):
        model = GaussianMixture(np.int64(3), covariance_type=kind, tol=tol, init_params="random", random_state=seed)
        assert adjusted_rand_score(model.fit_predict(x), groups) == 1


@each_kind
@pytest.mark.parametrize("start", ["kmeans", "k-means++", "random", "random_from_data"])
def test_more_components_than_distinct_rows_warn(kind, start):
    x = np.arange(500)[:, None] % 10 * [1.0, 0.3]
    with pytest.warns(ConvergenceWarning, match="components are (empty|nearly equal)"):
        GaussianMixture(15, covariance_type=kind, init_params=start, random_state=0).fit(x)


@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
def test_equal_components_warn_and_equal_means_alone_do_not(kind):
    x = sample("normal", 1000, 2) * np.tile([[1], [10]], (500, 1))
    start = given_start(kind, np.zeros((2, 2)))
    with pytest.warns(ConvergenceWarning, match="2 of its 2 components are nearly equal"):
        GaussianMixture(**start).fit(x)
    start["precisions_init"][0] *= 5
    assert_allclose(variances(GaussianMixture(**start).fit(x)).mean(axis=1), [1, 100], rtol=0.2)


@pytest.mark.parametrize("part", ["weights", "means", "precisions"])
def test_a_given_part_replaces_that_of_the_start(part):
    x = two_groups(60, 2)
    value = given_start("full", x[:2])[f"{part}_init"] * ([0.5, 1.5] if part == "weights" else 1)
    plain, model = (GaussianMixture(2, max_iter=0, random_state=0, **o).fit(x) for o in ({}, {f"{part}_init": value}))
    for name in "weights", "means", "precisions":
        assert_allclose(getattr(model, f"{name}_"), value if name == part else getattr(plain, f"{name}_"))
    assert_allclose(model.covariances_ @ model.precisions_, [np.eye(2)] * 2, atol=1e-12)


@cut_short
def test_the_best_of_several_starts_wins():
    x = sample("blobs", 300, 2)
    rng = np.random.default_rng(0)
    options = {"init_params": "random_from_data"}
    each = [GaussianMixture(5, **options, random_state=rng).fit(x).lower_bound_ for _ in range(4)]
    best = GaussianMixture(5, **options, n_init=4, random_state=np.random.default_rng(0)).fit(x)
    assert best.lower_bound_ == max(each) > min(each)


@each_kind
def test_warm_starts_go_on_from_the_last_fit(kind):
    x = sample("blobs", 300, 2)
    whole = GaussianMixture(**given_start(kind, x[:4]), tol=1e-3).fit(x)
    steps = GaussianMixture(**given_start(kind, x[:4]), tol=1e-3, max_iter=1, warm_start=True)
    for _ in range(whole.n_iter_ - 1):
        with pytest.warns(ConvergenceWarning, match="max_iter=1"):
            steps.fit(x)
    assert steps.fit(x).converged_
    assert_allclose(steps.covariances_, whole.covariances_)
    with pytest.raises(ValueError, match="warm_start"):
        steps.set_params(n_components=2, weights_init=None, means_init=None, precisions_init=None).fit(x)


@each_kind
def test_samples_follow_the_mixture(kind):
    x = two_groups(300, 2)[np.arange(300) % 4 > 0] @ [[1, 0.5], [0, 2]]
    model = GaussianMixture(2, covariance_type=kind, random_state=0).fit(x)
    drawn, labels = model.sample(40_000)
    again = GaussianMixture(2, covariance_type=kind, means_init=model.means_, random_state=0).fit(drawn)
    assert_allclose(np.bincount(labels) / 40_000, model.weights_, atol=0.01)
    assert_allclose([drawn[labels == j].mean(axis=0) for j in range(2)], model.means_, atol=0.08)
    assert_allclose(again.covariances_, model.covariances_, rtol=0.05, atol=0.05)
    assert_array_equal(model.sample(5)[0], model.sample(5)[0])


@pytest.mark.parametrize("kind", ["full", "tied"])
def test_device_rows_give_device_results_that_pickle_to_the_host(gpu, monkeypatch, kind):
    monkeypatch.setenv("GPUCLUST_BACKEND", "auto")
    x = two_groups(300, 8).astype(np.float16)
    rows = cuda_backend().asarray(x)
    model = GaussianMixture(2, covariance_type=kind, random_state=0).fit(rows)
    results = model.predict(rows), model.predict_proba(rows), model.score_samples(rows)
    assert all(map(is_on_device, (*results, *(getattr(model, name) for name in ARRAYS))))
    assert_allclose(pickle.loads(pickle.dumps(model)).score_samples(x), results[2].get(), rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 21}, "n_samples=20 should be >= n_components=21"),
        ({"covariance_type": "round"}, "covariance_type must be one of"),
        ({"init_params": "k-means"}, "init_params must be one of"),
        ({"tol": "tight"}, "tol must be"),
        ({"reg_covar": -1}, "reg_covar"),
        ({"max_iter": -1}, "max_iter"),
        ({"weights_init": [0.5, 0.6]}, "add up to 1"),
        ({"weights_init": [-0.5, 1.5]}, "at least 0"),
        ({"means_init": [[0, 0]]}, r"means_init must have the shape \(2, 2\)"),
        ({"means_init": [[0, 0], [np.nan, 0]]}, r"NaN or infinity at \[1, 0\]"),
        ({"precisions_init": [[1, 2], [2, 1]], "covariance_type": "tied"}, "positive definite"),
        ({"precisions_init": [[2, 1], [0, 2]], "covariance_type": "tied"}, "symmetric"),
        ({"precisions_init": [1, 0], "covariance_type": "spherical"}, "must be positive"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises(ValueError, match=message):
        GaussianMixture(**{"n_components": 2, **options}).fit(two_groups(20, 2))


def test_covariances_too_large_for_memory_are_refused():
    with pytest.raises(MemoryError, match='covariance_type="diag"'):
        GaussianMixture(2).fit(np.zeros((2, 10**6)))


@cut_short
@each_kind
def test_scikit_learns_checks(kind):
    check_estimator(GaussianMixture(2, covariance_type=kind), on_skip=None)


def test_pipelines_and_searches():
    pipeline = make_pipeline(StandardScaler(), GaussianMixture(random_state=0))
    search = GridSearchCV(pipeline, {"gaussianmixture__n_components": [1, 2]}, cv=2).fit(two_groups(100, 2))
    assert search.best_params_ == {"gaussianmixture__n_components": 2}
