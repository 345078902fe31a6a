"""The benchmarks of the silhouette, the elbow and the decompositions, on few rows. Nothing here is timed."""

import pytest

from bench.benchmarks import decomposition, elbow, silhouette
from bench.data import Data
from bench.machines import Machine

SMALL = Data("blobs", 300, 3)
COMPARISONS = {
    "silhouette": lambda machine: silhouette.comparison(machine, SMALL, 6, "euclidean", False),
    "index": lambda machine: silhouette.index(SMALL, 6, "davies_bouldin_score"),
    "PCA": lambda machine: decomposition.pca(machine, SMALL, 2, False),
    "kernel PCA": lambda machine: decomposition.kernel_pca(machine, SMALL, 2, "rbf", False),
    "elbow": lambda machine: elbow.comparison(SMALL, machine.threads),
}


@pytest.mark.parametrize("name", COMPARISONS)
def test_both_sides_pass_the_check_and_a_spoilt_answer_fails(name):
    comparison = COMPARISONS[name](Machine())
    answer = comparison.ours()
    assert comparison.check(answer, True) is None
    assert comparison.check(answer * 1.2, True)
    assert comparison.check(comparison.peers["scikit-learn"](), False) is None


@pytest.mark.parametrize("name", ["silhouette", "PCA", "kernel PCA"])
def test_the_gpus_pytorch_peers_are_given_the_same_job(name):
    pytest.importorskip("torch")
    machine = Machine()
    machine.gpu = True  # Its arrays and tensors stay on the CPU.
    comparison = COMPARISONS[name](machine)
    assert comparison.check(comparison.peers["PyTorch"](), False) is None
