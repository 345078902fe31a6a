"""What k-means iterations and seeding steps read, and what crosses the bus."""

import numpy as np
import pytest

from gpuclust.backends import cuda_backend, numpy_backend
from gpuclust.backends.cuda import tuning
from gpuclust.backends.cuda.centroids.fixed_sums import SUMS_BY_LABEL, new_totals
from gpuclust.backends.cuda.pairwise.argmin import ARGMIN, ArgminOutputs, prepare_assign
from gpuclust.backends.cuda.pairwise.dot_filter import FilterSource
from gpuclust.backends.cuda.pairwise.sweep import Queue, Sweep
from gpuclust.backends.cuda.runtime.arguments import RowsView
from gpuclust.backends.protocol.fixed_point import Extent, FixedPoint
from gpuclust.backends.protocol.metric import SQEUCLIDEAN
from tests.backends.cuda.cases import on_cuda, reference, rows
from tests.marks import also_on_device


def start(backend, x, weights=None):
    on_device = backend.asarray(x)
    extent = backend.linalg.extent
    fixed = FixedPoint.covering(len(x), extent(on_device), 24, None if weights is None else extent(weights))
    return on_device, fixed, backend.centroids.assignment(on_device, weights, fixed)


@on_cuda
@pytest.mark.usefixtures("always_filter")
@pytest.mark.parametrize("kind", ["normal", "outlier", "tight groups"])
@pytest.mark.parametrize(("n", "k", "d"), [(2100, 5, 2), (300, 70, 24), (300, 9, 24)])
def test_iterations_match_a_fresh_start(backend, kind, n, k, d):
    """The shapes take the direct loop, the filter, and each in turn."""
    x = rows(kind, n, d)
    weights = backend.asarray(np.random.default_rng(0).random(n))
    on_device, fixed, assignment = start(backend, x, weights)
    centers = on_device[-k:]
    for _ in range(4):
        sums = assignment.update(centers)
        assert np.array_equal(assignment.labels.get(), reference(x, centers.get()).argmin(axis=1))
        afresh = backend.centroids.sums_by_label(on_device, weights, assignment.labels, k, fixed)
        assert np.array_equal(sums.get(), afresh.get())
        centers = backend.centroids.means(sums, fixed, centers).centers


@on_cuda
@pytest.mark.parametrize(("limbs_that_fit", "layout"), [(0, (0, 1)), (1, (1, 1)), (7, (3, 2)), (99, (3, 8))])
def test_sums_are_the_same_however_much_is_on_chip(backend, limbs_that_fit, layout):
    n, k, d = 500, 4, 5
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, d)) * 10.0 ** rng.integers(-6, 6, (n, 1))
    labels = rng.integers(-2, k, n, np.int32)
    fixed = FixedPoint.covering(n, numpy_backend().linalg.extent(x), 53)
    totals = new_totals(backend.device, k, d, None, fixed).on_chip(limbs_that_fit * 8 * (1 + k) * (d + 1))
    assert (totals.chip_limbs, totals.copies) == layout
    arguments = RowsView.of(backend.asarray(x)), backend.asarray(labels), totals
    backend.device.launch(SUMS_BY_LABEL, 2, 64, *arguments, shared=totals.shared_bytes)
    assert np.array_equal(totals.sums.get(), numpy_backend().centroids.sums_by_label(x, None, labels, k, fixed))


@on_cuda
def test_means_round_as_decoding_does(backend):
    fixed = FixedPoint(scale=2.0**30, weight_scale=2.0**40, bits=41, limbs=3)
    sums = np.random.default_rng(0).integers(-(2**60), 2**60, (6, 3, 41))
    sums[:, 0] = -(sums[:, 1] >> 41)  # The first two digits nearly cancel.
    sums[:, 0, -1] = 2**50
    totals, weights = fixed.decode(sums)
    means = backend.centroids.means(backend.asarray(sums), fixed, backend.xp.zeros((6, 40)))
    assert np.array_equal(means.centers.get(), totals / weights[:, None])


@on_cuda
def test_settled_rows_are_not_read(backend):
    x = rows("tight groups", 300, 3)
    on_device, _, assignment = start(backend, x)
    before = assignment.update(backend.asarray(x[:3])).get()
    on_device[...] = 0  # A row that is read again now joins the first centre.
    assert np.array_equal(assignment.update(backend.asarray(x[3:6])).get(), before)
    assert np.array_equal(assignment.labels.get(), np.arange(300) % 3)


@also_on_device
def test_offsets_pass_32_bits(gpu):
    backend = cuda_backend()
    xp = backend.xp
    device = backend.device
    n, d = 2**21 + 1, 1024
    fixed = FixedPoint.covering(n, Extent(2, 1), 11)
    x = xp.zeros((n, d), np.float16)  # Only the last row is touched, so the rest takes no real memory.
    x[-1] = 2
    centers = backend.asarray(np.arange(4)[:, None] * np.ones(d), np.float32)
    labels = xp.full(n, -1, np.int32)
    totals = new_totals(device, 4, d, None, fixed)
    last_row = Queue(xp.full(1, n - 1, np.int32), xp.ones(1, np.int32))
    sweep = Sweep.plan(ARGMIN, FilterSource(device, x), centers, SQEUCLIDEAN)
    for step in prepare_assign(
        sweep, ArgminOutputs(labels, xp.empty(n, np.float32), *Queue.empty(device, n), totals), last_row
    ):
        step()
    assert labels[-1] == 2 and (fixed.decode(totals.sums.get())[0][2] == 2).all()


@pytest.mark.parametrize("d", [3, 20])
@also_on_device
def test_an_iteration_reads_back_k_numbers(gpu, d):
    backend = cuda_backend()
    on_device, fixed, assignment = start(backend, rows("normal", 400, d))
    centers = on_device[:5]
    for _ in range(3):
        gpu.forget_traffic()
        centers = backend.centroids.means(assignment.update(centers), fixed, centers).centers
    assert (gpu.uploads, gpu.downloads, gpu.waits) == ([], [5 * 8], 0)
    assert len(gpu.launches) == (5 if d == 3 else 6)  # Wide centres are packed too.


@also_on_device
def test_seeding_steps_never_wait(gpu):
    backend = cuda_backend()
    x = backend.asarray(rows("normal", 400, 3))
    uniforms = backend.asarray([0.1, 0.9])
    gpu.forget_traffic()
    seeds = backend.centroids.plusplus(x, None, 0)
    seeds.add_best(seeds.draw(uniforms))
    assert (gpu.uploads, gpu.downloads, gpu.waits) == ([], [], 0)


@on_cuda
def test_seeding_across_segments_and_tiles_of_candidates(backend):
    rng = np.random.default_rng(0)
    x = rows("normal", 2100, 2)
    weights = rng.random(len(x)) * (rng.random(len(x)) < 0.5)
    seeds = backend.centroids.plusplus(backend.asarray(x), backend.asarray(weights), 7)
    closest = reference(x, x[7:8])
    for _ in range(3):
        uniforms = rng.random(35)
        running = (weights * closest[:, 0]).cumsum()
        candidates = np.searchsorted(running, uniforms * running[-1], side="right")
        drawn = seeds.draw(backend.asarray(uniforms))
        assert np.array_equal(drawn.get(), candidates)
        after = np.minimum(closest, reference(x, x[candidates]))
        best = (weights @ after).argmin()
        assert seeds.add_best(drawn).get() == candidates[best]
        closest = after[:, [best]]


@on_cuda
@pytest.mark.usefixtures("always_filter")
@pytest.mark.parametrize("kind", ["normal", "outlier", "tight groups"])
def test_seeding_through_the_filter_is_exact(backend, monkeypatch, kind):
    monkeypatch.setattr(tuning, "PLUSPLUS_FILTER_VALUES", 0)
    rng = np.random.default_rng(0)
    x = rows(kind, 1100, 20, np.float64)
    x[1:5] = x[0] + 1e-5 * rng.normal(size=(4, 20))  # Candidates that halves cannot tell apart.
    weights = rng.random(len(x)) * (rng.random(len(x)) < 0.8)
    seeds = backend.centroids.plusplus(backend.asarray(x), backend.asarray(weights), 7)
    closest = reference(x, x[7:8])
    for candidates in np.arange(5), *rng.integers(len(x), size=(2, 5)), rng.integers(len(x), size=35):
        after = np.minimum(closest, reference(x, x[candidates]))
        best = (weights @ after).argmin()
        assert seeds.add_best(backend.asarray(candidates, np.int32)).get() == candidates[best]
        closest = after[:, [best]]
        assert np.array_equal(seeds._costs.closest.get(), closest[:, 0])
    assert seeds._source._halves[False]
