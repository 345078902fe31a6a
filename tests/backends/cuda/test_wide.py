"""Fuzzy memberships and rounds over many features and centres, where both are made of matrix products."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpuclust.backends import cuda_backend
from gpuclust.backends.cuda import moments
from gpuclust.backends.protocol.moments import Order
from tests.backends.cuda.cases import on_cuda, rows
from tests.backends.test_soft_rounds import assert_moments, centers_near
from tests.oracle import soft

N, K, D = 90, 65, 64


def check_round(backend, x, centers, m):
    weights, u = np.random.default_rng(0).random(len(x)), soft.memberships(x, centers, m)
    found = backend.fuzzy.round(backend.asarray(x), backend.asarray(weights), centers, m, centers, 0.0)
    assert_moments(found, x, weights[:, None] * u**m, centers, Order.FIRST, centers.dtype.type)
    assert_allclose(found.tallies, [soft.objective(x, centers, m, weights), weights @ (u**2).sum(axis=1), 0], rtol=2e-5)


def names(gpu):
    return [name.partition("<")[0] for name in gpu.launches]


@on_cuda
@pytest.mark.parametrize(("real", "m", "tolerance"), [("f4", 1.1, 1e-4), ("f8", 1.01, 1e-9)])
@pytest.mark.parametrize("kind", ["shifted", "outlier", "tight groups"])
def test_memberships_and_rounds(backend, kind, real, m, tolerance):
    x = rows(kind, N, D, real)
    centers = centers_near(x[:-1], K, real)
    centers[0] = x[0]
    found = backend.distances.memberships(backend.asarray(x), backend.asarray(centers), m, real)
    assert_allclose(found.get(), soft.memberships(x, centers, m), rtol=tolerance, atol=1e-30)
    check_round(backend, x, centers, 2.0)


def test_slabs_and_a_late_change(gpu, monkeypatch):
    backend, x = cuda_backend(["fuzzy"]), rows("normal", N, D, np.float16)
    monkeypatch.setattr(moments, "SCRATCH_BYTES", 40 * (16 * K + 8 * (D + 1)))
    centers = centers_near(x, K, np.float32)
    check_round(backend, x, centers, 1.3)

    gpu.forget_traffic()
    weights = backend.asarray(np.arange(N) == 50, np.float64)  # Only the second of three slabs can tell.
    assert backend.fuzzy.round(backend.asarray(x), weights, centers, 2.0, centers[::-1].copy(), 1e-4).tallies[2] > 0
    assert (names(gpu).count("weigh_rows"), names(gpu).count("store")) == (3, 3 + 2)


@pytest.mark.parametrize(("architecture", "kind"), [(86, "normal"), (90, "tight groups")])
def test_slow_doubles_and_tight_groups_keep_to_the_tiles(gpu, architecture, kind):
    gpu.compute_capability = architecture
    backend, x = cuda_backend().fuzzy, rows(kind, N, D)
    gpu.forget_traffic()
    backend.round(backend.xp.asarray(x), None, x[:K], 2.0, None, 0.0)
    assert names(gpu) == ["fuzzy_round", "slab_moments"]
