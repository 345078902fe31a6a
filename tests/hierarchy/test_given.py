"""Distances that the user has computed, with the rounding that this leaves."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics.pairwise import cosine_similarity

from gpuclust import DBSCAN, HDBSCAN, AgglomerativeClustering, linkage
from tests.samples import sample

X = np.concatenate([sample("blobs", 57, 32), sample("blobs", 57, 32)[:3] * 3])  # Some pairs have one direction.


@pytest.fixture(params=[np.float64, np.float32])
def rounded(request):
    distances = 1 - cosine_similarity(X.astype(request.param))
    distances[0, 0] = distances[0, 57] = distances[57, 0] = -2 * np.finfo(request.param).eps
    return distances


def test_a_rounded_matrix_is_not_taken_for_points(rounded):
    with pytest.raises(ValueError, match='metric="precomputed"'):
        linkage(rounded)
    with pytest.warns(UserWarning, match='metric="precomputed"'):
        AgglomerativeClustering().fit(rounded)


def test_every_form_of_a_rounded_matrix_gives_the_tree(backend, rounded):
    wanted = hierarchy.average(pdist(X, "cosine"))[:, 2]
    for given in rounded, squareform(rounded, checks=False):
        assert_allclose(linkage(given, "average", "precomputed")[:, 2], wanted, atol=1e-6)


@pytest.mark.parametrize("model", [DBSCAN(0.2), HDBSCAN()], ids=repr)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_density_methods_take_it(rounded, model, form):
    wanted = model.set_params(metric="cosine").fit_predict(X)
    assert_array_equal(model.set_params(metric="precomputed").fit_predict(form(rounded)), wanted)


def test_similarities_and_graphs_are_refused():
    for model in DBSCAN(metric="precomputed"), HDBSCAN(metric="precomputed"):
        with pytest.raises(ValueError, match="similarity"):
            model.fit(cosine_similarity(X))
    with pytest.raises(ValueError, match="needs every distance"):
        linkage(sparse.csr_array(np.diag([1.0, 2, 3], 1) + np.diag([1.0, 2, 3], -1)), metric="precomputed")


def test_a_function_gets_wide_integers_as_they_are():
    x = 2**60 + np.array([[0], [1], [5]])
    assert linkage(x, metric=lambda a, b: abs(a - b).sum())[:, 2].tolist() == [1, 4]
    model = AgglomerativeClustering(metric=lambda rows: abs(rows - rows.T), linkage="single")
    assert model.fit(x).distances_.tolist() == [1, 4]
