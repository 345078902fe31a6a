import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from gpuclust.backends.numpy import tuning
from gpuclust.backends.protocol.metric import EUCLIDEAN
from gpuclust.execution.job import Job
from gpuclust.neighbors.spanning_tree import spanning_tree, spanning_tree_of_distances
from gpuclust.progress import silent
from tests.oracle.density import spanning_weights
from tests.oracle.distances import euclidean
from tests.samples import KINDS, sample


def is_connected(a, b):
    n = len(a) + 1
    return connected_components(sparse.coo_array((np.ones(n - 1), (a, b)), (n, n)), directed=False)[0] == 1


def tree_of(x):
    job = Job(x, 0)
    return spanning_tree(job, job.move(x), EUCLIDEAN)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("d", "dtype"), [(2, np.float64), (24, np.float32)])
def test_the_tree_spans_the_rows_and_is_the_shortest(backend, kind, d, dtype):
    x = sample(kind, 700 if backend.name == "numpy" else 130, d, dtype)
    a, b, lengths = tree_of(x)
    distances = euclidean(x, x)
    assert len(a) == len(x) - 1 and is_connected(a, b)
    assert_array_equal(lengths, distances[a, b])
    assert_array_equal(lengths, spanning_weights(distances))


@pytest.mark.parametrize("n", [1, 2, 3])
def test_very_few_rows(backend, n):
    assert tree_of(np.arange(n)[:, None] ** 2.0)[2].tolist() == [1, 3][: n - 1]


def test_float16_rows(backend):
    x = sample("normal", 70, 3, np.float16)
    job = Job(x, 0)
    _, _, lengths = spanning_tree(job, job.place_pair(x, None)[0], EUCLIDEAN)
    assert_array_equal(lengths, spanning_weights(euclidean(x, x)))


@pytest.mark.parametrize("kind", ["blobs", "lattice"])
def test_the_tree_of_given_distances(backend, kind):
    x = sample(kind, 90, 2)
    distances = euclidean(x, x)
    starts = len(x) * np.arange(len(x))
    a, b, lengths = spanning_tree_of_distances(
        backend, backend.asarray(distances.ravel()), backend.asarray(starts), silent
    )
    assert is_connected(a, b)
    assert_array_equal(lengths, distances[a, b])
    assert_array_equal(lengths, spanning_weights(distances))


def test_ties_fall_the_same_way_at_any_thread_count(monkeypatch):
    x = np.round(sample("blobs", 20_000, 3) * 4)
    monkeypatch.setattr(tuning, "LEAST_WORK_PER_TASK", 1e4)
    monkeypatch.setattr(tuning, "LEAST_WORK_PER_EXTRA_TASK", 30 * 1e4)
    monkeypatch.setattr(tuning, "LEAST_WORK_PER_WORKER", 1e3)
    monkeypatch.setattr(tuning, "LEAST_WORK_PER_RANGE", 8 * 1e3)
    trees = set()
    for count in "1", "2", "7":
        monkeypatch.setenv("OMP_NUM_THREADS", count)
        trees.add(np.stack(tree_of(x)).tobytes())
    assert len(trees) == 1
