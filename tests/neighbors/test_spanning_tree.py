import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from gpuclust import use_backend
from gpuclust.backends.numpy import tuning
from gpuclust.backends.protocol.metric import EUCLIDEAN
from gpuclust.execution.job import Job
from gpuclust.neighbors.spanning_tree import spanning_tree
from tests.marks import also_on_device
from tests.oracle.density import spanning_weights
from tests.oracle.distances import euclidean
from tests.samples import KINDS, sample


@pytest.fixture(params=["prim", "boruvka"])
def either_method(request, monkeypatch):
    monkeypatch.setattr("gpuclust.neighbors.spanning_tree._MOST_PRIM_TERMS", np.inf if request.param == "prim" else 0)


def tree_of(x):
    job = Job(x, 0)
    return spanning_tree(job, job.move(x), EUCLIDEAN)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("d", "dtype"), [(2, np.float64), (24, np.float32)])
def test_the_tree_spans_the_rows_and_is_the_shortest(backend, either_method, kind, d, dtype):
    x = sample(kind, 700 if backend.name == "numpy" else 130, d, dtype)
    (a, b, lengths), distances = tree_of(x), euclidean(x, x)
    assert connected_components(sparse.coo_array((np.ones(len(a)), (a, b)), distances.shape), directed=False)[0] == 1
    assert_array_equal(lengths, distances[a, b])
    assert_array_equal(lengths, spanning_weights(distances))


@pytest.mark.parametrize("n", [1, 2, 3])
def test_very_few_rows(backend, either_method, n):
    assert tree_of(np.arange(n)[:, None] ** 2.0)[2].tolist() == [1, 3][: n - 1]


@also_on_device
def test_a_block_of_prims_method_takes_several_rows_to_a_thread(gpu, monkeypatch):
    monkeypatch.setattr("gpuclust.backends.cuda.linkage.centroid_nn._SPAN_THREADS", 32)
    x = sample("normal", 70, 3, np.float16)
    with use_backend("cuda"):
        assert_array_equal(tree_of(x)[2], spanning_weights(euclidean(x, x)))


def test_ties_fall_the_same_way_at_any_thread_count(monkeypatch):
    x, trees = np.round(sample("blobs", 20_000, 3) * 4), set()
    monkeypatch.setattr(tuning, "LEAST_WORK_PER_TASK", 1e4)
    monkeypatch.setattr(tuning, "LEAST_WORK_PER_EXTRA_TASK", 30 * 1e4)
    monkeypatch.setattr(tuning, "LEAST_WORK_PER_WORKER", 1e3)
    monkeypatch.setattr(tuning, "LEAST_WORK_PER_RANGE", 8 * 1e3)
    for count in "1", "2", "7":
        monkeypatch.setenv("OMP_NUM_THREADS", count)
        trees.add(np.stack(tree_of(x)).tobytes())
    assert len(trees) == 1
