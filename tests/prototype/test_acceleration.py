"""The default fit of a mixture, against optima that SciPy and long runs of scikit-learn's EM find."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import norm
from sklearn import mixture
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning

from gpuclust import GaussianMixture
from tests.samples import sample

each_kind = pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])


def overlapping(n, d, gap=2.0, seed=0):
    """Unit normals, with the last quarter moved along the first axis."""
    x = np.random.default_rng(seed).normal(size=(n, d))
    x[3 * n // 4 :, 0] += gap
    return x


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("seed", range(3))
def test_overlapping_groups_reach_the_maximum_likelihood(seed, dtype):
    x = overlapping(20_000, 1, seed=seed).astype(dtype)

    def cost(p):
        return -np.log(expit(-p[0]) * norm.pdf(x, p[1], p[2]) + expit(p[0]) * norm.pdf(x, p[3], p[4])).mean()

    best = minimize(cost, [-1.1, 0, 1, 2, 1], method="BFGS", options={"gtol": 1e-7})
    model = GaussianMixture(2, random_state=0).fit(x)
    assert model.converged_
    assert model.weights_.min() == pytest.approx(expit(best.x[0]), abs=0.003)
    assert model.weights_.min() == pytest.approx(0.25, abs=0.03)
    assert model.score(x) == pytest.approx(-best.fun, abs=5e-7)
    assert np.diff(model.lower_bounds_).min() > -3e-7
    assert GaussianMixture(2, tol=1e-3, random_state=0).fit(x).weights_.min() > 0.38


@each_kind
@pytest.mark.filterwarnings("ignore:Best performing initialization")
def test_plain_em_finds_no_more_from_where_it_ends(backend, kind):
    x = overlapping(600, 3, gap=3) @ [[1, 0.3, 0], [0, 1, 0], [0, 0, 1]]
    model = GaussianMixture(2, covariance_type=kind, reg_covar=1e-6, random_state=0).fit(x)
    start = {f"{name}_init": getattr(model, f"{name}_") for name in ("weights", "means", "precisions")}
    further = mixture.GaussianMixture(2, covariance_type=kind, tol=0, max_iter=300, init_params="random", **start)
    assert further.fit(x).score(x) - model.score(x) < 1e-5
    assert 2 < model.n_iter_ < 40


def test_neither_units_nor_offset_matter():
    x = overlapping(4000, 2)
    options = {"means_init": np.array([[0, 0], [2.0, 0]]), "init_params": "random", "reg_covar": 0, "random_state": 0}
    plain = GaussianMixture(2, **options).fit(x)
    options["means_init"] = options["means_init"] * [1e4, 1e-5] + [1e9, 0]
    assert_allclose(GaussianMixture(2, **options).fit(x * [1e4, 1e-5] + [1e9, 0]).weights_, plain.weights_, atol=1e-3)


@each_kind
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_groups_that_lie_apart_take_no_more_iterations(kind, dtype):
    for x, k in (overlapping(5000, 2, gap=6.5), 2), (make_blobs(2000, 10, centers=10, random_state=0)[0], 10):
        assert GaussianMixture(k, covariance_type=kind, random_state=0).fit(x.astype(dtype)).n_iter_ == 2


@pytest.mark.parametrize("data", ["normal", "lattice", "duplicates", "mixed_units"])
def test_spare_components_end_within_the_default_iterations_and_no_lower(data):
    x = sample(data, 2000, 3)
    auto, usual = (GaussianMixture(6, tol=tol, random_state=0).fit(x) for tol in ("auto", 1e-3))
    assert auto.converged_
    assert auto.score(x) > usual.score(x) - 1e-5


def test_a_large_reg_covar_ends_the_fit_where_the_density_stops_rising():
    model = GaussianMixture(2, reg_covar=0.1, random_state=0).fit(overlapping(20_000, 1))
    assert model.n_iter_ < 15
    assert model.weights_.min() > 0.2


def test_a_fit_that_is_cut_short_says_so_and_goes_on_from_there():
    x = overlapping(20_000, 1)
    model = GaussianMixture(2, max_iter=8, warm_start=True, random_state=0)
    with pytest.warns(ConvergenceWarning, match="max_iter=8"):
        assert (model.fit(x).n_iter_, model.converged_) == (8, False)
    assert model.set_params(max_iter=100).fit(x).weights_.min() == pytest.approx(0.25, abs=0.01)
