"""Every loop keeps within its error bound, and gives exact answers through the reductions."""

from pathlib import Path

import numpy as np
import pytest

from gpuclust.backends import cuda_backend
from gpuclust.backends.cuda import tuning
from gpuclust.backends.cuda.pairwise import argmin, sweep, tiles
from gpuclust.backends.cuda.pairwise.dot_filter import FilterSource
from gpuclust.backends.cuda.runtime import launch
from gpuclust.backends.protocol.metric import EUCLIDEAN, SQEUCLIDEAN, Core
from tests.backends.cuda.cases import KINDS, on_cuda, reference, rows
from tests.marks import also_on_device

MARGINS = launch.Kernel("margins.cu", "margins", tuple(tiles.TILES))


def estimates(backend, monkeypatch, x, y, values):
    """Check the margins of all pairs. Return the loop that ran, and each estimate's margin relative to the sum."""
    device, sums = backend.device, reference(x, y)
    plan = sweep.Sweep.plan(
        MARGINS, FilterSource(device, backend.asarray(x)), backend.asarray(y), SQEUCLIDEAN, values=values
    )
    out = backend.xp.empty((*sums.shape, 5))
    code = launch.source("core/loops.cuh") + Path(__file__).with_name("margins.cu").read_text()
    with monkeypatch.context() as patch:
        patch.setattr(launch, "source", lambda file: code)
        plan.run(MARGINS, backend.asarray(sums), out)
    estimate, low, high, sum_low, sum_high = np.moveaxis(out.get(), 2, 0)
    assert ((low <= sums) & (sums <= high)).all()
    assert ((sum_low <= estimate) & (estimate <= sum_high)).all()
    return plan.loop, (high - estimate)[sums > 0] / sums[sums > 0]


@on_cuda
@pytest.mark.usefixtures("always_filter")
@pytest.mark.parametrize(
    ("loop", "d", "values", "width"),
    [
        ("square/float", 70, None, 1e-5),
        ("filter_slim", 70, None, 3e-3),
        ("split", 200, np.float32, 2e-5),
        ("doubles", 70, np.float64, 3e-13),
    ],
)
def test_margins_hold_and_are_tight(backend, monkeypatch, loop, d, values, width):
    if not tiles.exists(loop, backend.device.architecture):
        pytest.skip("this GPU has no such loop")
    if loop == "square/float":
        monkeypatch.setattr(FilterSource, "halves", lambda self, y, split: None)
    for kind in KINDS:
        x = rows(kind, 70, d, values or np.float32)
        ran, widths = estimates(backend, monkeypatch, x[:40], x[30:], values)
        assert ran == loop
        if kind in ("normal", "shifted", "outlier"):
            assert np.median(widths) < (3 if kind == "outlier" else 1) * width


@on_cuda
@pytest.mark.usefixtures("always_filter")
def test_margins_hold_when_all_errors_point_one_way(backend, monkeypatch):
    # Most rows are zero, so the origin is. The rest lie just short of a tie in float16, on either side of it.
    x = np.zeros((41, 1024), np.float32)
    x[:8] = (1 + 2.0**-11 + 2.0**-20 * np.array([-1, 1, -2, 2, -3, 3, -4, 4]))[:, None]
    x[4:8] *= -1
    x[8:12] = np.random.default_rng(0).uniform(1, 2, (4, 1024))
    assert estimates(backend, monkeypatch, x, x, None)[0] == "filter_slim"
    assert estimates(backend, monkeypatch, x, x, np.float32)[0] == "split"


@on_cuda
@pytest.mark.usefixtures("always_filter")
def test_margins_hold_when_halves_are_subnormal(backend, monkeypatch):
    x = np.zeros((33, 1024), np.float32)
    x[:4], x[4:8] = 0.99 * 2.0**-27, 1
    x[:4, 0] = 1  # This sets the scale, which leaves the rest just under the least normal half.
    assert estimates(backend, monkeypatch, x, x, np.float32)[0] == "split"


def check_decisions(backend, x, y):
    sums, operands = reference(x, y), (backend.asarray(x), backend.asarray(y), SQEUCLIDEAN)
    assert np.array_equal(backend.pairwise.argmin(*operands).get(), sums.argmin(axis=1))


@on_cuda
@pytest.mark.usefixtures("always_filter")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("n", "m", "d"), [(513, 133, 3), (130, 9, 13), (129, 17, 19), (127, 33, 33), (130, 129, 36)])
def test_decisions_are_exact(backend, kind, n, m, d):
    x = rows(kind, n + m, d)
    check_decisions(backend, x[:n], x[n:])


@on_cuda
@pytest.mark.usefixtures("always_filter")
@pytest.mark.parametrize(("dtype", "scale"), [("f2", 1), ("f4", 1e-41), ("f8", 1e-30), ("f8", 1), ("f8", 1e100)])
def test_the_filter_takes_any_width_and_range(backend, dtype, scale):
    x = (rows("normal", 110, 20, np.float64) * scale).astype(dtype)
    check_decisions(backend, x[:40], x[40:].astype(np.promote_types(dtype, "f4")))


@on_cuda
@pytest.mark.usefixtures("always_filter")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("n", "m", "d"), [(1, 300, 2), (61, 700, 3), (9, 1100, 20)])
def test_few_rows_share_out_the_columns(backend, monkeypatch, kind, n, m, d):
    monkeypatch.setattr(tuning, "ARGMIN_MANY_COLUMNS", m)
    monkeypatch.delattr(argmin, "assign")
    x = rows(kind, n + m, d)
    x[-1] = x[n + 150] = x[0]  # A tie between shares.
    check_decisions(backend, x[:n], x[n:])


@on_cuda
def test_few_rows_under_another_core(backend, monkeypatch):
    monkeypatch.setattr(tuning, "ARGMIN_MANY_COLUMNS", 1)
    x, y = np.split(rows("normal", 340, 4, np.float64).round(), [40])
    labels = backend.pairwise.argmin(backend.asarray(x), backend.asarray(y), SQEUCLIDEAN._replace(core=Core.ABSOLUTE))
    assert np.array_equal(labels.get(), abs(x[:, None] - y).sum(axis=2).argmin(axis=1))


@on_cuda
def test_rows_need_no_alignment(backend):
    x = rows("normal", 50, 8)
    shifted = backend.asarray(np.append(np.float32(0), x))[1:].reshape(x.shape)
    labels = backend.pairwise.argmin(shifted, shifted[:7], SQEUCLIDEAN)
    assert np.array_equal(labels.get(), reference(x, x[:7]).argmin(axis=1))


@on_cuda
@pytest.mark.usefixtures("always_filter")
@pytest.mark.parametrize("kind", ["normal", "tight groups", "mixed scales"])
@pytest.mark.parametrize(("dtype", "out", "tolerance"), [("f4", "f4", 1e-4), ("f8", "f8", 1e-9), ("f4", "f8", 1e-9)])
def test_products_give_right_and_symmetric_distances(backend, kind, dtype, out, tolerance):
    x = rows(kind, 140, 65, dtype)
    x[5] = x[135]
    wanted, on_device = np.sqrt(reference(x, x)), backend.asarray(x)
    found = backend.pairwise.matrix(on_device, None, EUCLIDEAN, out).get()
    np.testing.assert_allclose(found, wanted, rtol=tolerance)
    assert np.array_equal(found, found.T)
    condensed = backend.pairwise.condensed(on_device, EUCLIDEAN, out).get()
    assert np.array_equal(condensed, found[np.triu_indices(len(x), 1)])


@pytest.mark.parametrize("architecture", [75, 86])
def test_other_architectures(gpu, architecture):
    """Turing has its own matrix instruction and copies. Consumer cards copy asynchronously into only two stages."""
    gpu.compute_capability = architecture
    backend, x = cuda_backend(), rows("ties", 400, 70)
    labels = backend.pairwise.argmin(backend.asarray(x[:260]), backend.asarray(x[260:]), SQEUCLIDEAN)
    assert np.array_equal(labels.get(), reference(x[:260], x[260:]).argmin(axis=1))
    assert f"argmin<{tiles.tile('filter', architecture)}>" in gpu.launches


@pytest.mark.parametrize(("architecture", "loop"), [(75, "Direct<double"), (80, "Filter<Doubles")])
def test_float64_distances_on_other_architectures(gpu, architecture, loop):
    gpu.compute_capability = architecture
    backend, x = cuda_backend(), rows("shifted", 40, 70, np.float64)
    found = backend.pairwise.matrix(backend.asarray(x), None, SQEUCLIDEAN, np.float64)
    np.testing.assert_allclose(found.get(), reference(x, x), rtol=1e-9)
    assert gpu.launches[-1].startswith(f"store<{loop}")


@on_cuda
@pytest.mark.parametrize("d", [20, 64, 90, 128])  # The ring of four stages holds the rows 4, 2, no and 1 whole times.
def test_rows_stay_staged_from_tile_to_tile(backend, d):
    x = rows("normal", 700, d)
    check_decisions(backend, x[:20], x[20:])


@pytest.mark.parametrize(("kind", "loop"), [("shifted", "Filter"), ("outlier", "Filter"), ("tight groups", "Direct")])
@also_on_device
def test_the_filter_runs_where_it_pays(gpu, kind, loop):
    backend, x = cuda_backend(), rows(kind, 140, 32)
    backend.pairwise.argmin(backend.asarray(x), backend.asarray(x[100:]), SQEUCLIDEAN)
    assert gpu.launches[-2].startswith(f"argmin<{loop}")


@pytest.mark.parametrize(("n", "m"), [(140, 40), (10, 140)])
@also_on_device
def test_the_filter_yields_when_memory_is_short(gpu, n, m):
    backend, x = cuda_backend(), rows("normal", 140, 32)
    operands = backend.asarray(x[:n]), backend.asarray(x[-m:]), SQEUCLIDEAN
    gpu.memory = gpu.used + 4000
    assert np.array_equal(backend.pairwise.argmin(*operands).get(), reference(x[:n], x[-m:]).argmin(axis=1))


@also_on_device
def test_long_work_is_cut_into_launches(gpu, monkeypatch):
    backend, x = cuda_backend(), rows("ties", 6200, 3)
    monkeypatch.setattr(backend.device, "multiprocessors", 1)  # A launch is never less than a wave of 6 × 384 rows.
    monkeypatch.setattr(sweep, "TERMS_PER_LAUNCH", dict.fromkeys(sweep.TERMS_PER_LAUNCH, 1))
    gpu.forget_traffic()
    check_decisions(backend, x, x[:30])
    names = [name.split("<")[0] for name in gpu.launches]
    assert names.count("argmin") == 3 and names.count("recheck") > 1
    assert gpu.waits == len(names) - 2


@also_on_device
def test_a_tile_can_be_overridden(gpu):
    backend, x = cuda_backend(), rows("normal", 140, 32)
    usual, other = tiles.tile("filter_slim", 90), tiles.ALTERNATIVES["filter_slim"][-1]
    with tiles.override("filter_slim", other):
        labels = backend.pairwise.argmin(backend.asarray(x), backend.asarray(x[100:]), SQEUCLIDEAN)
    assert np.array_equal(labels.get(), reference(x, x[100:]).argmin(axis=1))
    assert gpu.launches[-2] == f"argmin<{other}>" and tiles.tile("filter_slim", 90) == usual
