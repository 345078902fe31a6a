import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuclust import FuzzyCMeans, GaussianMixture
from gpuclust.backends.numpy.soft import blocking
from tests.samples import sample


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_many_chunks_give_the_bytes_of_one(monkeypatch):
    x = sample("blobs", 9001, 9, np.float32)
    weights = np.linspace(0, 1, 9001)

    def answers():
        fuzzy = FuzzyCMeans(5, 1.05, x[:5], max_iter=2).fit(x, sample_weight=weights)
        mixture = GaussianMixture(5, init_params="random", max_iter=2, random_state=0).fit(x)
        return fuzzy.cluster_centers_, mixture.covariances_, mixture.predict_proba(x), mixture.score_samples(x)

    expected = answers()
    monkeypatch.setattr(blocking, "CHUNK_VALUES", 1)
    for found, whole in zip(answers(), expected, strict=True):
        assert_array_equal(found, whole)
