"""A metric's coordinates are the one working copy of the rows, beside the filter's."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

import gpuclust as gc
from tests.samples import sample

SEARCHES = {
    "neighbours": lambda x, metric: gc.nearest_neighbors(x, 3, metric=metric),
    "DBSCAN": lambda x, metric: gc.DBSCAN(0.9, metric=metric).fit(x),
    "HDBSCAN": lambda x, metric: gc.HDBSCAN(metric=metric).fit(x),
    "single linkage": lambda x, metric: gc.linkage(x, metric=metric),
}


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
@pytest.mark.parametrize("name", SEARCHES)
def test_directions_are_not_copied_again(monkeypatch, name, metric):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    x = sample("normal", 6000, 512, np.float32)
    SEARCHES[name](x, metric)  # Compiling takes memory too.
    tracemalloc.start()
    try:
        SEARCHES[name](x, metric)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 3.5 * x.nbytes  # Float64 directions take 2, the filter 1/2 or 1, and a sorted copy would take 2 more.


@pytest.mark.parametrize(("metric", "options"), [("cosine", {}), ("minkowski", {"p": 3}), ("euclidean", {})])
def test_sorting_in_place_spares_the_input(backend, metric, options):
    x = sample("normal", 90, 41)
    given, distances = backend.asarray(x.copy()), cdist(x, x, metric, **options)
    found = gc.nearest_neighbors(given, 4, metric=metric, **options).indices
    assert_array_equal(backend.to_host(found), distances.argsort(axis=1)[:, 1:5])
    assert_array_equal(backend.to_host(given), x)
