import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial import distance

from gpuclust import pairwise_distances
from gpuclust.inputs.metrics import host


@pytest.mark.parametrize("metric", [name for name in host._NAMES if name != "nan_euclidean"])
def test_short_calls_of_scipy_make_up_its_matrix(monkeypatch, metric):
    rows = np.random.default_rng(0).random((34, 20))
    x, y = np.split(rows > 0.5 if metric in host._BOOLEAN else rows, [23])
    wanted = distance.squareform(distance.pdist(x, metric)), distance.cdist(x, y, metric)
    heights, cdist = [], distance.cdist
    monkeypatch.setattr(host, "_TERMS_AT_ONCE", 5 * x.size)
    monkeypatch.setattr(distance, "cdist", lambda a, *rest, **named: heights.append(len(a)) or cdist(a, *rest, **named))
    assert_allclose(pairwise_distances(x, metric=metric), wanted[0], rtol=1e-13)
    assert max(heights) == 5
    assert_allclose(pairwise_distances(x, y, metric=metric), wanted[1], rtol=1e-13)
