"""Rows that pass through a backend with too little memory for them."""

from unittest.mock import Mock

import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import gpuclust
from gpuclust import PCA, FuzzyCMeans, GaussianMixture, KMeans
from gpuclust.backends import cuda_backend
from gpuclust.execution import chunking, stream
from gpuclust.execution.chunk import Chunk
from gpuclust.execution.job import Job
from tests.execution.chunked import (
    MODELS,
    assert_agree,
    assert_nearest,
    kmeans_bytes,
    many_blobs,
    outcome,
    with_empty_clusters,
)
from tests.marks import also_on_device
from tests.samples import sample

USUAL_LIMIT = chunking.MOST_MEMMAP_BYTES_FOR_SEEDING


@pytest.fixture(autouse=True)
def _all_rows_count_as_large(monkeypatch):
    monkeypatch.setattr(chunking, "MOST_MEMMAP_BYTES_FOR_SEEDING", 0)
    monkeypatch.setattr(chunking, "MOST_ARRAY_BYTES_FOR_SEEDING", 0)


@pytest.mark.parametrize(("kind", "dtype"), [("duplicates", "f4"), ("shifted", "f8")])
def test_kmeans_gives_the_same_bytes(backend, leave, mapped, kind, dtype):
    x = sample(kind, 201, 5, dtype)
    weights = np.random.default_rng(0).random(201)
    start = with_empty_clusters(x)
    expected = kmeans_bytes(x, start, weights)
    leave(15_000)
    assert kmeans_bytes(mapped(x), start, weights) == expected


@pytest.mark.parametrize("free", [0, 3000, 10**9])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: (x * 5 + 128).astype(np.uint8),
        lambda x: x.astype(np.float16),
        lambda x: x.astype(">f4"),
        np.asfortranarray,
        lambda x: (x * 1e30).astype(np.float32),
    ],
    ids=["bytes", "halves", "big-endian", "by columns", "too large to square"],
)
def test_a_memmap_is_converted_a_chunk_at_a_time(leave_on_host, mapped, spoil, free):
    x = spoil(sample("blobs", 60, 3))
    expected = kmeans_bytes(x, x[:4])
    leave_on_host(free)
    assert kmeans_bytes(mapped(x), x[:4]) == expected


@pytest.mark.parametrize("name", MODELS)
def test_the_other_methods_agree_to_rounding(backend, leave, mapped, name):
    x = sample("blobs", 150, 3)
    expected = outcome(name, x, x[:3])
    leave(12_000)
    assert_agree(outcome(name, mapped(x), x[:3]), expected)


def test_pca_of_more_features_than_rows(leave_on_host, mapped):
    x = sample("blobs", 30, 70)
    expected = [PCA(count).fit(x) for count in (3, 20)]
    leave_on_host(20_000)
    for model in expected:
        assert_allclose(PCA(model.n_components).fit(mapped(x)).components_, model.components_, atol=1e-6)


def test_variances_keep_their_digits_across_chunks(leave_on_host, mapped):
    x = sample("normal", 500, 3) + np.array([1e9, 0, 0])
    x[:, 2] = 0.1
    leave_on_host(5000)
    assert_allclose(PCA().fit(mapped(x)).explained_variance_ratio_.sum(), 1, rtol=1e-12)


@pytest.mark.parametrize("free", [3000, 10**9])
@pytest.mark.parametrize("init", ["k-means++", "random", lambda x, k, random_state: x[-k:]])
def test_a_small_memmap_is_seeded_like_an_array(monkeypatch, leave_on_host, mapped, init, free):
    x = sample("normal", 300, 4)
    monkeypatch.setattr(chunking, "MOST_MEMMAP_BYTES_FOR_SEEDING", USUAL_LIMIT)
    leave_on_host(free)
    one, other = (KMeans(9, init=init, n_init=1, random_state=0).fit(rows) for rows in (x, mapped(x)))
    assert_array_equal(one.cluster_centers_, other.cluster_centers_)


def test_a_cap_on_memory_does_not_change_a_start(backend, leave, monkeypatch, mapped):
    x = mapped(sample("normal", 300, 4))
    monkeypatch.setattr(chunking, "MOST_MEMMAP_BYTES_FOR_SEEDING", USUAL_LIMIT)
    expected = KMeans(9, random_state=0).fit(x)
    leave(15_000)
    assert_array_equal(KMeans(9, random_state=0).fit(x).labels_, expected.labels_)


def test_rows_that_do_not_fit_for_seeding_are_refused(monkeypatch, leave_on_host, mapped):
    x = mapped(sample("normal", 300, 4))
    monkeypatch.setattr(chunking, "MOST_MEMMAP_BYTES_FOR_SEEDING", USUAL_LIMIT)
    leave_on_host(3000)
    rows = chunking.in_chunks(Job(x, work=0), x)
    monkeypatch.setattr(stream.Stream, "fetch", Mock(side_effect=MemoryError))
    with pytest.raises(MemoryError, match="Seeding needs all 300 rows"):
        rows.whole_for_seeding()


@pytest.mark.parametrize("seed", range(5))
def test_parallel_seeding_finds_small_clusters_unaided(leave_on_host, mapped, seed):
    x, least = many_blobs(3000, 30, seed)
    leave_on_host(100_000)
    assert KMeans(30, refine=False, random_state=seed).fit(mapped(x)).inertia_ <= least * 1.001


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_seeding_and_refining_do_not_depend_on_free_memory(backend, leave, mapped, init):
    x = mapped(many_blobs(160, 6)[0])
    fits = []
    for free in (12_000, 10**9):
        leave(free)
        fits.append(KMeans(6, init=init, n_init=1, random_state=1).fit(x, sample_weight=np.linspace(1, 2, 160)))
    assert_array_equal(*(fit.cluster_centers_ for fit in fits))
    assert fits[0].n_iter_ == fits[1].n_iter_
    assert_nearest(x, fits[0])


def test_draws_are_uniform_and_follow_from_the_row(backend):
    def draws(start, n):
        return backend.to_host(Chunk(backend, np.empty((n, 0)), None, start).uniforms(7, 3))

    whole = draws(0, 20_000)
    assert_array_equal(np.vstack([draws(0, 1), draws(1, 4095), draws(4096, 15_904)]), whole)
    assert scipy.stats.kstest(whole.ravel(), "uniform").pvalue > 0.01 and len(np.unique(whole)) == whole.size


def test_seeds_follow_the_weights(leave_on_host, mapped):
    x = mapped(np.arange(200.0)[:, None])
    weights = np.zeros(200)
    weights[[3, 77, 150]] = 1
    leave_on_host(3000)
    for init in ("k-means++", "random"):
        model = KMeans(3, init=init, random_state=0).fit(x, sample_weight=weights)
        assert sorted(model.cluster_centers_.ravel()) == [3, 77, 150]


def test_too_few_distinct_rows_warn(leave_on_host, mapped):
    leave_on_host(3000)
    with pytest.warns(match="distinct clusters"):
        assert KMeans(4, random_state=0).fit(mapped(np.arange(200.0)[:, None] % 2)).inertia_ == 0


@pytest.mark.parametrize(
    "model",
    [
        KMeans(4, init=lambda x, k, random_state: gpuclust.kmeans_plusplus(x, k, random_state=random_state)[0]),
        FuzzyCMeans(4),
        FuzzyCMeans(4, init="random"),
        *(GaussianMixture(4, init_params=init, n_init=5) for init in ("kmeans", "k-means++")),
    ],
    ids=lambda model: type(model).__name__,
)
def test_every_kind_of_start(leave_on_host, mapped, model):
    groups = np.arange(400) // 100
    leave_on_host(20_000)
    labels = model.set_params(random_state=0).fit_predict(mapped(sample("normal", 400, 4) + 30 * np.eye(4)[groups]))
    assert len(set(labels)) == len(set(zip(labels, groups, strict=True))) == 4


def test_faults_are_placed_in_the_whole(leave_on_host, mapped):
    x = sample("normal", 300, 3)
    model = KMeans(2, random_state=0).fit(x)
    weights = np.ones(300)
    holed = x.copy()
    weights[250] = -1
    holed[271, 2] = np.nan
    leave_on_host(4000)
    for call in (model.predict, model.transform, PCA().fit):
        with pytest.raises(ValueError, match="NaN at row 271, column 2"):
            call(mapped(holed))
    with pytest.raises(ValueError, match="negative at row 250"):
        model.fit(mapped(x), sample_weight=weights)
    with pytest.raises(ValueError, match="zero for every row"):
        model.fit(mapped(x), sample_weight=0)


# The pretended GPU refuses what is over its limit.


@also_on_device
def test_a_gpu_a_quarter_the_size_of_the_rows(cuda):
    x = sample("blobs", 2000, 16, np.float32)
    expected = kmeans_bytes(x, x[:4])
    cuda.memory = cuda.used + x.nbytes // 4
    assert kmeans_bytes(x, x[:4]) == expected


@also_on_device
def test_sparse_rows_on_a_small_gpu(cuda):
    x = sample("normal", 900, 24) * (np.random.default_rng(0).random((900, 24)) < 0.3)
    x[::2, 0] += 50
    x[:200] = 0  # Some chunks hold no value at all.
    matrix = scipy.sparse.csr_array(x)
    start = with_empty_clusters(x[200:])[2:5]

    def results():
        seeded = KMeans(2, random_state=0).fit(matrix)
        return kmeans_bytes(matrix, start, np.arange(900) % 3), seeded.transform(matrix).tobytes()

    expected = results()
    cuda.memory = cuda.used + matrix.data.nbytes
    assert results() == expected


@pytest.mark.parametrize("name", MODELS)
@also_on_device
def test_the_other_methods_on_a_small_gpu(cuda, name):
    x = sample("blobs", 3000, 8)
    expected = outcome(name, x, x[:2])
    cuda.memory = cuda.used + x.nbytes * 3 // 4
    assert_agree(outcome(name, x, x[:2]), expected)


@pytest.mark.parametrize("share", [0.4, 1.1])
@also_on_device
def test_running_out_of_memory_shrinks_the_chunk(cuda, monkeypatch, share):
    """The GPU claims to have room, as it may when another process is about to take it."""
    x = sample("blobs", 1500, 4)
    expected = kmeans_bytes(x, x[:3])
    seeded = KMeans(7, random_state=0).fit(x).inertia_
    monkeypatch.setattr(type(cuda_backend()), "free_memory", lambda self: 2**30)
    cuda.memory = cuda.used + int(share * x.nbytes)
    assert kmeans_bytes(x, x[:3]) == expected
    assert KMeans(7, random_state=0).fit(x).inertia_ == seeded


@also_on_device
def test_memory_that_goes_during_a_fit(cuda, monkeypatch):
    x = sample("blobs", 600, 16)
    expected = KMeans(3, init=x[:3]).fit(x)
    centroids = cuda_backend().centroids
    means = centroids.means
    iterations = []
    used_before = cuda.used

    def squeezed(*args):
        iterations.append(None)
        cuda.memory = cuda.memory if len(iterations) < 3 else min(cuda.memory, cuda.used + 3000)
        return means(*args)

    monkeypatch.setattr(centroids, "means", squeezed)
    cuda.forget_traffic()
    model = KMeans(3, init=x[:3]).fit(x)
    assert sum(cuda.uploads) > 3 * x.nbytes and cuda.used == used_before
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert model.inertia_ == expected.inertia_


@also_on_device
def test_a_job_that_no_chunk_can_save_says_so(cuda):
    x = sample("normal", 300, 16)
    KMeans(2, init=x[:2]).fit(x)
    cuda.memory = cuda.used + 60_000
    with pytest.raises(MemoryError, match="even one row at a time"):
        KMeans(250, init=x[:250]).fit(x)


@also_on_device
def test_the_chunks_that_fit_stay_on_the_gpu(cuda):
    x = sample("normal", 1000, 32)
    rows = stream.Stream(cuda_backend(), x)
    assert list(rows.map(lambda chunk: len(chunk.x))) == [1000] and rows.whole_if_resident()
    del rows
    cuda.memory = cuda.used + x.nbytes
    rows = stream.Stream(cuda_backend(), x)
    sent = []
    for _ in range(2):
        cuda.forget_traffic()
        assert_array_equal(np.concatenate(list(rows.map(lambda chunk: chunk.x.get()))), x)
        sent.append(sum(cuda.uploads) / x.nbytes)
    assert sent[0] == 1 and 0.6 < sent[1] < 0.75


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@also_on_device
def test_the_reductions_stream_their_rows(cuda, metric):
    x = sample("normal", 700, 8)
    y = sample("normal", 5, 8, seed=1)

    def results():
        nearest, distances = gpuclust.pairwise_distances_argmin_min(x, y, metric=metric)
        return nearest, distances, gpuclust.pairwise_distances(x, y, metric), gpuclust.fuzzy_memberships(x, y)

    expected = results()
    cuda.memory = cuda.used + x.nbytes // 2
    for found, wanted in zip(results(), expected, strict=True):
        assert_array_equal(found, wanted, strict=True)
    x[650] = 0
    with pytest.raises(ValueError, match="all zeros at row 650"):
        gpuclust.pairwise_distances(x, y, "cosine")
