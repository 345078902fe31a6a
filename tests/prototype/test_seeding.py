import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuclust import kmeans_plusplus, use_backend
from gpuclust.backends import numpy_backend
from gpuclust.data.rows import Chunk
from gpuclust.prototype.seeding import random_rows
from tests.oracle.distances import reference_sums
from tests.samples import sample


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("n", "d", "dtype"), [(1100, 2, np.float32), (530, 37, np.float32), (300, 9, np.float64), (520, 17, np.float64)]
)
def test_steps_follow_the_definition(backend, n, d, dtype, weighted):
    rng, x = np.random.default_rng(0), sample("blobs", n, d, dtype)
    weights = rng.integers(0, 4, n) / 2 if weighted else np.ones(n)
    seeds = backend.seeding.start(backend.asarray(x), backend.asarray(weights) if weighted else None, 7)
    closest = reference_sums(x, x[7:8])[:, 0]
    for _ in range(9):
        uniforms, running = rng.random(5), np.cumsum(closest * weights)
        drawn = seeds.draw(backend.asarray(uniforms))
        expected = np.searchsorted(running, uniforms * running[-1], side="right")
        assert_array_equal(backend.to_host(drawn), expected)
        trials = np.minimum(closest[:, None], reference_sums(x, x[expected]))
        best = (weights @ trials).argmin()
        assert backend.to_host(seeds.add_best(drawn)).tolist() == [expected[best]]
        closest = trials[:, best]


@pytest.mark.parametrize("power", [-300, -70, 70])
def test_rows_that_the_filter_cannot_square_give_the_same_seeds(power):
    x = sample("blobs", 520, 17)
    assert_array_equal(*(kmeans_plusplus(rows, 9, random_state=0)[1] for rows in (x, x * 2.0**power)))


def test_every_distinct_row_is_chosen_before_any_repeats(backend):
    x = np.repeat(sample("shifted", 6, 3, np.float32), 20, axis=0)
    centers, indices = kmeans_plusplus(x, 8, random_state=0)
    assert_array_equal(centers, x[indices])
    assert len(np.unique(centers[:6], axis=0)) == 6


def test_rows_of_no_weight_are_never_chosen(backend):
    x = sample("normal", 60, 2)
    _, indices = kmeans_plusplus(x, 20, sample_weight=np.arange(60) % 3 == 0, random_state=0)
    assert sorted(indices) == list(range(0, 60, 3))


def test_weights_whose_shares_vanish_count_as_none():
    chunk = Chunk(numpy_backend(), np.zeros((3, 1)), np.array([1e-200, 1e130, 1e-200]), 0)
    assert random_rows(chunk, 2, np.random.default_rng(0)).tolist() == [1, 1]


@pytest.mark.parametrize(("d", "dtype"), [(5, np.float64), (40, np.float32)])
def test_keeping_the_tiles_changes_no_choice(monkeypatch, d, dtype):
    x = sample("blobs", 2500, d, dtype)
    with use_backend("numpy"):
        kept = kmeans_plusplus(x, 25, random_state=0)[1]
        monkeypatch.setattr("gpuclust.backends.numpy.seeding.can_spare", lambda n_bytes: False)
        assert_array_equal(kmeans_plusplus(x, 25, random_state=0)[1], kept)
