"""The benchmarks themselves, on few rows. Nothing here is timed."""

from importlib.util import find_spec

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from bench import baselines, benchmarks, checks
from bench.benchmarks import assign, distances, kmeans, memberships, radius
from bench.data import CITIES, DIAMONDS, MNIST, PHOTOGRAPH, Data, distinct_rows
from bench.machines import Feed, Gpu, Machine

SMALL = Data("blobs", 300, 3)
# How to set up a comparison, and how to turn its right answer into a wrong one.
COMPARISONS = {
    "kmeans": (lambda m, r: kmeans.comparison(m, SMALL, 6, r), lambda fit: fit._replace(labels=(fit.labels + 1) % 6)),
    "predict": (lambda m, r: assign.predict(m, SMALL, 6, r), lambda labels: (labels + 1) % 6),
    "full pass": (lambda m, r: assign.full_pass(m, SMALL, 6, assign.BANDWIDTH), lambda labels: labels * 0),
    "matrix": (lambda m, r: distances.matrix(m, SMALL, "euclidean", r), lambda found: found * 1.0002),
    "pdist": (lambda m, r: distances.pdist(m, SMALL, "manhattan", r), lambda found: found * np.nan),
    "radius": (lambda m, r: radius.comparison(m, SMALL, r), lambda counts: counts - 1),
    "memberships": (lambda m, r: memberships.comparison(m, SMALL, 6, r), lambda found: found[:, ::-1].copy()),
}


@pytest.mark.parametrize("name", COMPARISONS)
def test_the_checks_pass_gpuclust_and_catch_a_spoilt_answer(backend, name):
    build, spoil = COMPARISONS[name]
    machine = Gpu() if backend.name == "cuda" else Machine()
    comparison = build(machine, machine.gpu)
    answer = comparison.ours()
    assert comparison.check(answer, True) is None
    assert comparison.check(spoil(answer), True)
    assert set(comparison.work) <= {"read", "write", machine.arithmetic("float32")}


@pytest.mark.parametrize(
    "build",
    [
        lambda m: kmeans.comparison(m, SMALL, 6, False),
        lambda m: assign.predict(m, SMALL, 6, False),
        lambda m: assign.argmin_min(m, SMALL, 6),
        lambda m: distances.matrix(m, SMALL, "sqeuclidean", False),
        lambda m: distances.pdist(m, SMALL, "correlation", False),
        lambda m: radius.comparison(m, SMALL, False),
        lambda m: memberships.comparison(m, SMALL, 6, False),
    ],
)
def test_scikit_learn_and_scipy_are_given_the_same_job(build):
    comparison = build(Machine())
    peers = [run for name, run in comparison.peers.items() if name.startswith(("scikit-learn", "SciPy", "BLAS"))]
    assert {comparison.check(run(), False) for run in peers} == {None}


def test_centres_that_never_moved_are_wrong():
    x = SMALL.load(groups=6)
    assert "inertia" in kmeans.comparison(Machine(), SMALL, 6, False).check(
        kmeans.KMeansFit(x[distinct_rows(x, 6)]), False
    )


def test_the_plain_reference_is_lloyds_method():
    x = Data("normals", 500, 4, "float64").load()
    plain = kmeans.plain_lloyd(np, x, x[:5])
    usual = kmeans.scikit_learn(x, x[:5])
    np.testing.assert_allclose(plain.centers, usual.centers, atol=1e-12)
    assert plain.iterations == usual.iterations


@pytest.mark.parametrize("peer", ["sklearnex", "faiss", "superkmeans"])
def test_optional_peers_take_the_same_start_and_all_the_rows(peer, monkeypatch):
    if not find_spec(peer):
        pytest.skip(f"{peer} is in the bench extra")
    monkeypatch.setattr(kmeans, "ITERATIONS", 2)
    x = Data("normals", 2000, 80).load()
    first = distinct_rows(x, 4)
    runs = {
        "sklearnex": lambda: kmeans.intelex(x, x[first], 1),
        "faiss": lambda: kmeans.faiss(x, x[first]),
        "superkmeans": kmeans.superkmeans(x, first),
    }
    np.testing.assert_allclose(runs[peer]().centers, kmeans.plain_lloyd(np, x, x[first]).centers, atol=1e-4)


def test_the_pytorch_baselines_across_chunks():
    pytest.importorskip("torch")
    x = Data("normals", 1500, 3, "float64").load()
    centers = x[:1000] + 0.1
    rows = Feed(Machine(), x, resident=False).tensor()
    np.testing.assert_array_equal(checks.host(baselines.nearest(rows, centers)), cdist(x, centers).argmin(axis=1))
    np.testing.assert_array_equal(checks.host(baselines.radius_counts(rows, 0.5)), (cdist(x, x) <= 0.5).sum(axis=1))
    np.testing.assert_allclose(checks.host(baselines.memberships(rows, centers, 2)), memberships.by_formula(x, centers))


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize("name", ["predict", "matrix", "pdist", "radius", "memberships"])
def test_the_gpus_pytorch_peers_are_given_the_same_job(name, resident):
    pytest.importorskip("torch")
    machine = Machine()
    machine.gpu = True  # Its arrays and tensors stay on the CPU.
    comparison = COMPARISONS[name][0](machine, resident)
    (peer,) = comparison.peers.values()
    assert comparison.check(peer(), False) is None


@pytest.mark.parametrize("machine", [Machine(), Machine(0.2), Gpu()])
def test_every_benchmark_lists_its_cases_without_running(machine):
    names = [
        (benchmark, case.name) for benchmark in benchmarks.names() for case in benchmarks.cases_of(benchmark, machine)
    ]
    assert len(names) == len(set(names))
    assert {benchmark for benchmark, _ in names} >= {"assign", "distances", "kmeans", "memberships", "radius"}


@pytest.mark.parametrize("data", [CITIES, DIAMONDS, MNIST, PHOTOGRAPH], ids=str)
def test_real_data_has_the_shape_in_its_name(data_dir, data):
    x = data.load()
    assert (x.shape, x.dtype) == ((data.n, data.d), data.dtype)
    assert len(np.unique(x[distinct_rows(x, 256)], axis=0)) == 256


def test_the_outlier_is_far_and_finite():
    for dtype in ("float16", "float32"):
        sizes = np.sort(np.abs(Data("outlier", 1000, 4, dtype).load()).max(axis=1)).astype(float)
        assert 1000 * sizes[-2] < sizes[-1] < np.inf
