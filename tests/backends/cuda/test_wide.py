"""Fuzzy memberships and soft steps over many features and centres, where they are made of matrix products."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpuclust.backends import cuda_backend
from gpuclust.backends.cuda import tuning
from gpuclust.backends.cuda.soft import moments
from gpuclust.backends.protocol.moments import Order
from gpuclust.backends.protocol.soft import Whitening
from tests.backends.cuda.cases import on_cuda, rows
from tests.backends.test_soft import TOLERANCE, assert_fuzzy_step, assert_moments, centers_near, gaussians_near
from tests.marks import also_on_device
from tests.oracle import soft

N, K, D = 90, 65, 64


def check_fuzzy_step(backend, x, centers, m):
    weights = np.random.default_rng(0).random(len(x))
    step = backend.soft.fuzzy_step(backend.asarray(x), backend.asarray(weights), centers, m, centers, 0.0)
    assert_fuzzy_step(step, x, weights, centers, m, rtol=2e-5)


def names(gpu):
    return [name.partition("<")[0] for name in gpu.launches]


@on_cuda
@pytest.mark.parametrize(("real", "m", "tolerance"), [("f4", 1.1, 1e-4), ("f8", 1.01, 1e-9)])
@pytest.mark.parametrize("kind", ["shifted", "outlier", "tight groups"])
def test_memberships_and_steps(backend, kind, real, m, tolerance):
    x = rows(kind, N, D, real)
    centers = centers_near(x[:-1], K, real)
    centers[0] = x[0]
    found = backend.soft.memberships(backend.asarray(x), backend.asarray(centers), m, real)
    assert_allclose(found.get(), soft.memberships(x, centers, m), rtol=tolerance, atol=1e-30)
    check_fuzzy_step(backend, x, centers, 2.0)


@also_on_device
def test_several_blocks_and_a_late_change(gpu, monkeypatch):
    backend = cuda_backend()
    x = rows("normal", N, D, np.float16)
    monkeypatch.setattr(backend.device, "fast_doubles", True)
    monkeypatch.setattr(moments, "SCRATCH_BYTES", 40 * (16 * K + 8 * (D + 1)) // backend.device.multiprocessors + 1)
    centers = centers_near(x, K, np.float32)
    check_fuzzy_step(backend, x, centers, 1.3)

    gpu.forget_traffic()
    weights = backend.asarray(np.arange(N) == 50, np.float64)  # Only the second of three blocks can tell.
    assert backend.soft.fuzzy_step(backend.asarray(x), weights, centers, 2.0, centers[::-1].copy(), 1e-4).any_moved
    assert (names(gpu).count("fuzzy_operands"), names(gpu).count("store")) == (3, 3 + 2)


@pytest.mark.parametrize(("architecture", "kind"), [(86, "normal"), (90, "tight groups")])
def test_slow_doubles_and_tight_groups_keep_to_the_tiles(gpu, architecture, kind):
    gpu.compute_capability = architecture
    backend = cuda_backend()
    x = rows(kind, N, D)
    gpu.forget_traffic()
    backend.soft.fuzzy_step(backend.xp.asarray(x), None, x[:K], 2.0, None, 0.0)
    assert names(gpu) == ["fuzzy_step", "weighted_moments"]


def check_mixture(backend, x, gaussians):
    real = gaussians.means.dtype.type
    pivots = gaussians.means + real(0.5)
    step = backend.soft.em_step(backend.asarray(x), gaussians, pivots)
    if gaussians.whitening is not None:
        x = gaussians.whitening.apply(x.astype(float))
    assert_moments(step.moments, x, soft.responsibilities(x, gaussians), pivots, Order.SQUARES, real)
    wanted = soft.neg_log2_likelihoods(x, gaussians).sum()
    assert step.neg_log2_likelihood == pytest.approx(wanted, abs=len(x) * TOLERANCE[real])


@on_cuda
@pytest.mark.parametrize("real", [np.float32, np.float64])
@pytest.mark.parametrize("whitens", [False, True])
def test_diagonal_mixtures(backend, monkeypatch, real, whitens):
    x = rows("shifted", N, D, real)
    k = tuning.EM_MANY_COMPONENTS[np.dtype(real).itemsize]
    monkeypatch.setattr(moments, "SCRATCH_BYTES", 40 * 8 * (k + 4 * D + 4) // backend.device.multiprocessors)
    if backend.device.fast_doubles:
        monkeypatch.setattr("gpuclust.backends.cuda.soft.gaussian._by_tiles", None)
    whitening = Whitening(x[0], 2 * np.eye(D, dtype=real)) if whitens else None
    gaussians = gaussians_near(whitening.apply(x) if whitening else x, k, Order.SQUARES, real)
    gaussians.offsets[2] = np.inf
    if whitening:
        gaussians = replace(gaussians, factors=gaussians.factors[:, :1], whitening=whitening)
    check_mixture(backend, x, gaussians)


@also_on_device
def test_mixtures_that_would_lose_digits_keep_to_the_tiles(gpu, monkeypatch):
    backend = cuda_backend()
    x = rows("normal", N, D, np.float64)
    monkeypatch.setattr(backend.device, "fast_doubles", True)
    x[::2] += 1e4
    gpu.forget_traffic()
    check_mixture(backend, x, gaussians_near(x, tuning.EM_MANY_COMPONENTS[8], Order.SQUARES, np.float64))
    assert "quadratic_features" not in names(gpu)

    x = rows("normal", N, D, np.float64)
    x[:, 0] = 1 + 1e-9 * x[:, 0]  # This variance collapses, which only the step itself can show.
    gaussians = gaussians_near(x, tuning.EM_MANY_COMPONENTS[8], Order.SQUARES, np.float64)
    pivots = gaussians.means.copy()
    pivots[0, 0] = 1
    pivots[1:, 0] = 0
    found = backend.soft.em_step(backend.asarray(x), gaussians, pivots).moments
    assert "quadratic_features" in names(gpu)
    assert_moments(found, x, soft.responsibilities(x, gaussians), pivots, Order.SQUARES, np.float64)
