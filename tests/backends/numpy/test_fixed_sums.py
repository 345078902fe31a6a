import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust.backends.numpy.centroids.fixed_sums import sums_by_label
from gpuclust.backends.numpy.linalg.columns import extent
from gpuclust.backends.protocol.fixed_point import FixedPoint
from tests.oracle.kmeans import label_sums
from tests.samples import sample


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("d", [1, 2, 3, 7, 8, 12, 15, 16, 19])
def test_the_workers_own_sums_add_up_to_those_of_one(monkeypatch, d, weighted):
    rng = np.random.default_rng(d)
    n = 4000
    x = sample("normal", n, d, np.float64)
    labels = rng.integers(-1, 5, n, np.int32)
    weights = rng.lognormal(size=n) if weighted else None
    fixed = FixedPoint.covering(n, extent(x), 53, extent(weights) if weighted else None)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    shared = sums_by_label(x, weights, labels, 5, fixed)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert_array_equal(shared, sums_by_label(x, weights, labels, 5, fixed))
    for found, expected in zip(fixed.decode(shared), label_sums(x, labels, 5, weights), strict=True):
        assert_allclose(found, expected, rtol=5e-16)
