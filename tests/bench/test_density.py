"""The density benchmarks, on few rows. Nothing here is timed."""

import numpy as np
import pytest

from bench import baselines, checks
from bench.benchmarks import dbscan, hdbscan, neighbors, spanning
from bench.data import Data
from bench.machines import Feed, Machine

SMALL = Data("blobs", 300, 2, "float64")


def _with_values_doubled(model):
    model.condensed_tree_["value"] *= 2
    return model


@pytest.mark.parametrize(
    ("build", "spoil"),
    [
        (lambda: dbscan.comparison(Machine(), SMALL, 10, False), lambda fit: (np.arange(300), fit[1])),
        (lambda: dbscan.comparison(Machine(), SMALL, 10, False), lambda fit: (fit[0], fit[1][::2])),
        (lambda: dbscan.sparse_comparison(Machine(), 300), lambda fit: (fit[0], fit[1][::2])),
        (lambda: neighbors.comparison(Machine(), SMALL, 4, False, lists=True), lambda distances: distances[::-1]),
        (lambda: neighbors.comparison(Machine(), SMALL, 4, False), lambda distances: distances * 1.000001),
        (lambda: hdbscan.comparison(Machine(), SMALL, False), _with_values_doubled),
        (lambda: spanning.comparison(SMALL), lambda tree: (tree[0], tree[1], tree[2][::-1])),
    ],
)
def test_the_checks_pass_gpuclust_and_catch_a_spoilt_answer(build, spoil):
    comparison = build()
    assert comparison.check(comparison.ours(), True) is None
    assert comparison.check(spoil(comparison.ours()), True)


def test_the_pytorch_baselines_do_the_same_job():
    pytest.importorskip("torch")
    rows = Feed(Machine(), SMALL.load(), resident=False).tensor()
    assert neighbors.comparison(Machine(), SMALL, 4, False).check(baselines.k_distances(rows, 4), False) is None
    labels, cores = map(checks.host, baselines.dbscan(rows, 2.0, dbscan.MIN_SAMPLES))
    wanted = dbscan.scikit_learn("sklearn", SMALL.load(), 2.0, 1)
    np.testing.assert_array_equal(cores, wanted[1])
    np.testing.assert_array_equal(np.unique(labels, return_inverse=True)[1] - 1, wanted[0])
