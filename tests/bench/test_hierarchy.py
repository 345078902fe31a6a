import numpy as np
import pytest

from bench.benchmarks import divisive, linkage
from bench.data import Data
from bench.machines import Machine

ROWS = Data("blobs", 300, 3)


@pytest.mark.parametrize("most_scipy_rows", [0, 300])
@pytest.mark.parametrize("method", ["single", "ward", "average", "complete"])
def test_the_linkage_check_catches_wrong_heights(monkeypatch, method, most_scipy_rows):
    monkeypatch.setattr(linkage, "MOST_SCIPY_ROWS", most_scipy_rows)
    comparison = linkage.comparison(Machine(), method, ROWS, resident=False)
    Z = comparison.ours()
    assert comparison.check(Z, True) is None
    assert comparison.check(Z * [1, 1, 1 + 1e-7, 1], True)


def test_the_check_of_labels_catches_other_clusters():
    for comparison in linkage.estimator("ward", ROWS, linked=False), linkage.cut(ROWS):
        assert comparison.check(comparison.ours(), True) is None
        assert comparison.check(np.sort(comparison.ours()), True)


def test_the_divisive_checks_catch_shuffled_labels():
    bisecting = divisive.bisecting(Machine(), ROWS, 6, False)
    diana = divisive.diana(Machine(), ROWS, False)
    labels = bisecting.ours()
    model = diana.ours()
    assert bisecting.check(labels, True) is None and diana.check(model, True) is None
    model.labels_ = np.sort(model.labels_)
    assert bisecting.check(np.sort(labels), True) and diana.check(model, True)
