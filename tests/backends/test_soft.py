"""The fuzzy and mixture primitives against their definitions, on each path that a backend has."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax

from gpuclust.backends import cuda_backend, numpy_backend
from gpuclust.backends.cuda.soft import moments as cuda_moments
from gpuclust.backends.cuda.soft.fuzzy import FUZZY_ROUND
from gpuclust.backends.cuda.soft.gaussian import MIXTURE_ROUND
from gpuclust.backends.protocol.moments import Order
from gpuclust.backends.protocol.soft import Gaussians, Whitening
from tests.marks import also_on_device
from tests.oracle import soft
from tests.samples import sample
from tests.simt import nvrtc
from tests.simt.gpu import SHARED_MEMORY_KIB

TOLERANCE = {np.float32: 2e-5, np.float64: 1e-11}
# Sums on chip and through a slab, each loop of the GPU, ragged tiles, and several panels of the CPU.
SHAPES = [(1, 1, 1), (1100, 3, 2), (300, 30, 4), (140, 100, 3), (600, 7, 17), (70, 66, 65)]


def assert_moments(found, x, weights, pivots, order, real):
    """Each sum is judged against the size of its terms."""
    mass, first, second = soft.moments(x, weights, pivots)
    mass_floor, tolerance = mass + 1e-6, TOLERANCE[real]
    spread = np.sqrt(np.einsum("jff->jf", second) + 1e-6 * (soft.gaps(x, pivots) ** 2).max(axis=0)) + 1e-30
    assert (np.abs(found.mass - mass) <= tolerance * mass_floor).all()
    assert (np.abs(found.first - first) <= tolerance * spread * np.sqrt(mass_floor)[:, None]).all()
    if order == Order.SQUARES:
        assert (np.abs(found.second - np.einsum("jff->jf", second)) <= tolerance * spread**2).all()
    if order == Order.PRODUCTS:
        assert (np.abs(found.second - second) <= tolerance * spread[:, :, None] * spread[:, None]).all()


def centers_near(x, k, real):
    rng = np.random.default_rng(k)
    return (x[rng.integers(len(x), size=k)] + rng.normal(size=(k, x.shape[1]))).astype(real)


def gaussians_near(x, k, order, real, sharpness=0.5):
    rng, d = np.random.default_rng(k), x.shape[1]
    factors = rng.uniform(0.5, 1.5, (k, d))
    if order == Order.PRODUCTS:
        factors = np.triu(rng.normal(size=(k, d, d)), 1) / d + factors[:, None] * np.eye(d)
    factors *= sharpness / np.sqrt(d)
    return Gaussians(centers_near(x, k, real), factors.astype(real), rng.random(k).astype(real))


def responsibilities(x, gaussians):
    return softmax(-np.log(2) * soft.costs(x, *gaussians[:3]), axis=1)


@pytest.mark.parametrize(("real", "m"), [(np.float32, 2.0), (np.float32, 1.4), (np.float64, 3.0)])
@pytest.mark.parametrize(("n", "k", "d"), SHAPES)
def test_a_fuzzy_round(backend, n, k, d, real, m):
    x, weights = sample("shifted", n, d, real), np.random.default_rng(0).random(n)
    centers = centers_near(x, k, real)
    centers[0] = x[0]
    found = backend.soft.fuzzy_step(backend.asarray(x), backend.asarray(weights), centers, m, None, 0.0)
    u = soft.memberships(x, centers, m)
    assert_moments(found, x, weights[:, None] * u**m, centers, Order.FIRST, real)
    wanted = soft.objective(x, centers, m, weights), weights @ (u**2).sum(axis=1), 0
    assert_allclose(found.tallies, wanted, rtol=TOLERANCE[real])


@pytest.mark.parametrize(("n", "k", "d"), SHAPES[1:])
def test_the_check_finds_the_one_membership_that_moved_most(backend, n, k, d):
    x = sample("normal", n, d, np.float32)
    before = centers_near(x, k, np.float32)
    centers = before + np.random.default_rng(1).normal(scale=0.05, size=(k, d)).astype(np.float32)
    changes = np.abs(soft.memberships(x, centers, 2) - soft.memberships(x, before, 2)).max(axis=1)
    x, changes = x[np.argsort(changes)], np.sort(changes)  # The last row decides.

    def moved(old, tol, weights=None):
        return backend.soft.fuzzy_step(backend.asarray(x), weights, centers, 2.0, old, tol).tallies[2] > 0

    between = changes[-2:].mean()
    assert moved(before, between) and not moved(before, 1.001 * changes[-1])
    assert not moved(before, between, backend.asarray(np.arange(n) < n - 1, np.float64))
    assert not moved(centers, 0.0)


@pytest.mark.parametrize("real", [np.float32, np.float64])
@pytest.mark.parametrize("order", [Order.SQUARES, Order.PRODUCTS])
@pytest.mark.parametrize(("n", "k", "d"), [*SHAPES[:-1], (70, 3, 37)])
def test_a_mixture_round_and_verdict(backend, n, k, d, order, real):
    x = sample("shifted", n, d, real)
    gaussians, rows = gaussians_near(x, k, order, real), backend.asarray(x)
    costs, shares, pivots = soft.costs(x, *gaussians[:3]), responsibilities(x, gaussians), gaussians.means + real(0.5)
    totals = -logsumexp(-np.log(2) * costs, axis=1) / np.log(2)
    found = backend.soft.em_step(rows, gaussians, pivots)
    assert_moments(found, x, shares, pivots, order, real)
    assert found.tallies[0] == pytest.approx(totals.sum(), abs=n * TOLERANCE[real])

    verdict = backend.soft.e_step(rows, gaussians, True)
    assert_allclose(backend.to_host(verdict.responsibilities), shares, rtol=TOLERANCE[real])
    assert_allclose(backend.to_host(verdict.costs), totals, atol=TOLERANCE[real], rtol=0)
    assert_array_equal(backend.to_host(backend.soft.e_step(rows, gaussians, False).labels), costs.argmin(axis=1))


@pytest.mark.parametrize("order", [Order.SQUARES, Order.PRODUCTS])
def test_components_with_few_rows_or_none(backend, order):
    x = sample("blobs", 700, 14)
    gaussians = gaussians_near(x, 9, order, np.float64, sharpness=4)
    gaussians.offsets[2] = np.inf
    shares = responsibilities(x, gaussians)
    assert np.mean(shares < 2.0**-80) > 0.7
    found = backend.soft.em_step(backend.asarray(x), gaussians, gaussians.means)
    assert_moments(found, x, shares, gaussians.means, order, np.float64)
    assert found.mass[2] == 0


@pytest.mark.parametrize("order", [Order.SQUARES, Order.PRODUCTS])
@pytest.mark.parametrize(("n", "k", "d"), [(256, 1, 5), (601, 11, 13)])
def test_moments_under_given_weights(backend, n, k, d, order):
    x, weights = sample("shifted", n, d, np.float32), np.random.default_rng(0).random((n, k))
    weights[:, 1:][weights[:, 1:] < 0.9] = 0
    pivots = centers_near(x, k, np.float64)
    found = backend.soft.weighted_moments(backend.asarray(x), backend.asarray(weights), pivots, order)
    assert_moments(found, x, weights, pivots, order, np.float64)


def test_round_components_in_a_frame(backend):
    x, rng = sample("shifted", 600, 9, np.float32), np.random.default_rng(0)
    frame = Whitening(x[0], np.triu(rng.normal(size=(9, 9))).astype(np.float32))
    inside = (x.astype(float) - frame.origin) @ frame.matrix
    plain = gaussians_near(inside, 5, Order.SQUARES, np.float32)
    plain = plain._replace(factors=plain.factors[:, :1])
    found = backend.soft.em_step(backend.asarray(x), plain._replace(frame=frame), plain.means)
    assert_moments(found, inside, responsibilities(inside, plain), plain.means, Order.SQUARES, np.float32)


def test_costs_that_overflow_give_no_nan(backend):
    gaussians = Gaussians(np.zeros((2, 1)), np.full((2, 1), 1e100), np.zeros(2))
    verdict = backend.soft.e_step(backend.asarray([[1e100]]), gaussians, True)
    assert backend.to_host(verdict.responsibilities).tolist() == [[0.5, 0.5]]


def both_rounds(backend, x, k):
    gaussians = gaussians_near(x, k, Order.PRODUCTS, np.float32)
    rows, means = backend.asarray(x), gaussians.means
    return (
        gaussians,
        backend.soft.fuzzy_step(rows, None, means, 2.0, means, 0.0),
        backend.soft.em_step(rows, gaussians, means),
    )


def test_cpu_sums_keep_their_digits_and_their_bytes_at_any_thread_count(monkeypatch):
    x, results = sample("shifted", 200_000, 3, np.float32), []
    for count in "1", "3":
        monkeypatch.setenv("OMP_NUM_THREADS", count)
        gaussians, fuzzy, mixture = both_rounds(numpy_backend(), x, 4)
        results.append(b"".join(array.tobytes() for m in (fuzzy, mixture) for array in (m.table, m.tallies)))
    assert results[0] == results[1]
    assert_allclose(mixture.mass, responsibilities(x, gaussians).sum(axis=0), rtol=1e-6)
    assert_allclose(fuzzy.mass, (soft.memberships(x, gaussians.means, 2) ** 2).sum(axis=0), rtol=1e-6)


@also_on_device
def test_a_round_that_fits_on_chip_is_one_launch_and_moves_nothing_of_size_n(gpu):
    backend, x = cuda_backend(), sample("normal", 5000, 3, np.float16)
    gpu.forget_traffic()
    gaussians, fuzzy, mixture = both_rounds(backend, x, 4)
    assert [name.partition("<")[0] for name in gpu.launches] == ["fuzzy_round", "mixture_round"]
    assert max(gpu.uploads[1:] + gpu.downloads) < 1000
    assert_moments(fuzzy, x, soft.memberships(x, gaussians.means, 2) ** 2, gaussians.means, Order.FIRST, np.float32)
    assert_moments(mixture, x, responsibilities(x, gaussians), gaussians.means, Order.PRODUCTS, np.float32)


@pytest.mark.parametrize("tiles", [1, 70])  # Many slabs; and runs so long that sums leave the registers on the way.
@also_on_device
def test_slabs_of_bounded_size(gpu, monkeypatch, tiles):
    backend, x = cuda_backend(), sample("normal", 700 if tiles == 1 else 2300, 5, np.float32)
    monkeypatch.setattr(backend.device, "multiprocessors", 1)
    monkeypatch.setattr(cuda_moments, "SCRATCH_BYTES", tiles * 90 * 260 * 4)
    gpu.forget_traffic()
    gaussians, fuzzy, mixture = both_rounds(backend, x, 90)
    assert sum(name.startswith("mixture_round") for name in gpu.launches) == (3 if tiles == 1 else 1)
    shares = responsibilities(x, gaussians)
    assert_moments(fuzzy, x, soft.memberships(x, gaussians.means, 2) ** 2, gaussians.means, Order.FIRST, np.float32)
    assert_moments(mixture, x, shares, gaussians.means, Order.PRODUCTS, np.float32)
    found = backend.soft.e_step(backend.asarray(x), gaussians, True).responsibilities
    assert_allclose(found.get(), shares, rtol=TOLERANCE[np.float32])


@pytest.mark.parametrize(("kernel", "variant"), [(FUZZY_ROUND, "slim/float"), (MIXTURE_ROUND, "float, 1")])
def test_the_tightest_kernels_fit_the_smallest_gpu(unavailable, kernel, variant):
    if not nvrtc.installed(13):
        unavailable("NVRTC 13 is not installed")
    report = nvrtc.report(kernel, variant, 75)
    assert report.spilled == 0
    assert report.shared + cuda_moments.MOST_BYTES_ON_CHIP <= SHARED_MEMORY_KIB[75] * 1024
