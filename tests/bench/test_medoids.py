"""The medoids benchmark, on few rows. Nothing here is timed."""

import numpy as np
import pytest

from bench.benchmarks import medoids
from bench.data import Data
from bench.machines import Machine


@pytest.mark.parametrize("peer", ["kmedoids", "torch"])
def test_all_sides_find_the_same_medoids_and_a_poor_answer_is_caught(peer):
    pytest.importorskip(peer)
    machine = Machine()
    machine.gpu = peer == "torch"  # Its arrays and tensors stay on the CPU.
    comparison = medoids.comparison(machine, Data("blobs", 300, 3), 6, "euclidean", resident=False)
    assert comparison.check(comparison.ours(), True) is None
    assert "above" in comparison.check(np.arange(6), True)
    (run,) = comparison.peers.values()
    assert set(np.asarray(run()).tolist()) == set(comparison.ours().tolist())
