"""Every CPU peer that is installed does its case's job, on narrow rows and on wide ones. Nothing here is timed."""

from contextlib import suppress

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from threadpoolctl import threadpool_info

from bench.benchmarks import (
    assign,
    dbscan,
    decomposition,
    distances,
    hdbscan,
    linkage,
    memberships,
    neighbors,
    radius,
    silhouette,
    spanning,
)
from bench.data import Data
from bench.machines import Machine

COMPARISONS = {
    "predict": lambda machine, data: assign.predict(machine, data, 6, False),
    "argmin_min": lambda machine, data: assign.argmin_min(machine, data, 6),
    "matrix": lambda machine, data: distances.matrix(machine, data, "euclidean", False),
    "pdist": lambda machine, data: distances.pdist(machine, data, "correlation", False),
    "memberships": lambda machine, data: memberships.comparison(machine, data, 6, False),
    "neighbors": lambda machine, data: neighbors.comparison(machine, data, 4, False),
    "radius": lambda machine, data: radius.comparison(machine, data, False),
    "dbscan": lambda machine, data: dbscan.comparison(machine, data, 10, False),
    "hdbscan": lambda machine, data: hdbscan.comparison(machine, data, False, 5, 3),
    "spanning": lambda machine, data: spanning.comparison(data),
    "single": lambda machine, data: linkage.comparison(machine, "single", data, False),
    "ward": lambda machine, data: linkage.comparison(machine, "ward", data, False),
    "silhouette": lambda machine, data: silhouette.comparison(machine, data, 6, "euclidean", False),
    "PCA": lambda machine, data: decomposition.pca(machine, data, 2, False),
    "cosine PCA": lambda machine, data: decomposition.kernel_pca(machine, data, 2, "cosine", False),
}


@pytest.mark.parametrize("width", [3, 16, 256])
@pytest.mark.parametrize("name", COMPARISONS)
def test_every_peer_passes_the_check(name, width):
    comparison = COMPARISONS[name](Machine(), Data("blobs", 300, width))
    assert comparison.peers
    for peer, run in comparison.peers.items():
        with suppress(ModuleNotFoundError):
            assert comparison.check(run(), False) is None, peer


@pytest.mark.parametrize("width", [5, 256])
@pytest.mark.parametrize("metric", distances.PRODUCT_METRICS)
def test_the_blas_forms_agree_with_scipy_across_blocks(metric, width):
    x = Data("normals", 600, width, "float64").load()
    y = x[:400] + 1
    np.testing.assert_allclose(distances.blas_pdist(x, metric), pdist(x, metric), atol=1e-10)
    np.testing.assert_allclose(distances.blas_matrix(x, metric=metric), cdist(x, x, metric), atol=1e-10)
    np.testing.assert_allclose(distances.blas_matrix(x, y, metric), cdist(x, y, metric), atol=1e-10)


def test_hdbscan_is_timed_with_its_condensed_tree():
    assert "condensed_tree_" in vars(hdbscan.comparison(Machine(), Data("blobs", 300, 2), False).ours())


def test_a_peers_thread_limit_ends_with_its_run():
    def blas_threads():
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    before = blas_threads()
    assert set(decomposition.on_one_blas_thread(blas_threads)()) <= {1}
    assert blas_threads() == before
