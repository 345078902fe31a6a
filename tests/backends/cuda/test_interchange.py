"""Arrays that are already on the GPU stay there."""

import numpy as np
import pytest

import gpuclust
from gpuclust.backends import cuda_backend
from gpuclust.backends.cuda import tuning
from tests.backends.cuda.cases import on_cuda, reference, rows
from tests.marks import also_on_device


class Foreign:
    """Another library's GPU array, which offers DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class InterfaceOnly:
    """An array such as Numba's or PyCUDA's, which offers the CUDA array interface and nothing else."""

    def __init__(self, array):
        self._owner, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


@on_cuda
@pytest.mark.parametrize("wrap", [lambda array: array, Foreign, InterfaceOnly], ids=["cupy", "dlpack", "interface"])
def test_device_input_gives_device_output(backend, wrap):
    x = rows("normal", 60, 6)
    strided = backend.asarray(x)[::2]
    labels, _ = gpuclust.pairwise_distances_argmin_min(wrap(strided), x[:5])
    assert isinstance(labels, backend.xp.ndarray)
    assert np.array_equal(labels.get(), reference(x[::2], x[:5]).argmin(axis=1))
    assert isinstance(gpuclust.pairwise_distances(x, x[:5]), np.ndarray)


@also_on_device
def test_a_fit_on_device_rows_moves_nothing_of_their_size(gpu):
    cp = cuda_backend().xp
    x = cp.asarray(rows("tight groups", 1500, 2))
    gpu.forget_traffic()
    with gpuclust.use_backend("cuda"):
        model = gpuclust.KMeans(3, n_init=1, random_state=0).fit(Foreign(x))
    assert isinstance(model.labels_, cp.ndarray)
    assert max(gpu.uploads + gpu.downloads) < len(x)


@also_on_device
def test_work_follows_the_callers_stream(gpu):
    cp, x = cuda_backend().xp, rows("normal", 40, 3)
    with cp.cuda.Stream(non_blocking=True):
        produced = Foreign(cp.asarray(x) * 1)
    with gpuclust.use_backend("cuda"), cp.cuda.Stream(non_blocking=True):
        counts = gpuclust.radius_counts(produced, 1.0).get()
    assert np.array_equal(counts, (reference(x, x) <= 1).sum(axis=1))


@also_on_device
def test_a_result_is_finished_for_every_stream(gpu):
    cp, x = cuda_backend().xp, rows("normal", 40, 3)
    with gpuclust.use_backend("cuda"), cp.cuda.Stream(non_blocking=True):
        distances = gpuclust.pairwise_distances(cp.asarray(x), metric="sqeuclidean")
    np.testing.assert_allclose(distances.get(), reference(x, x), rtol=1e-4)


@on_cuda
def test_large_arrays_are_uploaded_in_chunks(backend, monkeypatch):
    monkeypatch.setattr(tuning, "COPY_CHUNK_BYTES", 1000)
    monkeypatch.delattr(backend.xp, "asarray")
    x = rows("normal", 203, 14, np.float64)[::-1, ::2]
    for array, dtype in (x, np.float32), (x.T, None), (x[:, 0], None):
        uploaded = backend.asarray(array, dtype)
        assert uploaded.flags.c_contiguous and np.array_equal(uploaded.get(), np.asarray(array, dtype))


@also_on_device
@pytest.mark.parametrize("n", [1, 35, 36, 203])
def test_large_arrays_are_downloaded_in_pinned_chunks(gpu, monkeypatch, n):
    backend, x = cuda_backend(), rows("normal", n, 7)
    monkeypatch.setattr(tuning, "COPY_CHUNK_BYTES", 1000)
    monkeypatch.setattr(tuning, "COPY_MOST_UNPINNED_BYTES", 0)
    array, out = backend.asarray(x), np.empty_like(x)
    assert np.array_equal(backend.to_host(array.T), x.T)
    assert gpu.downloads == np.diff([*range(0, x.nbytes, 1000), x.nbytes]).tolist()
    assert backend.to_host(array, out) is out and np.array_equal(out, x)


@on_cuda
def test_denormal_rows_keep_their_values(backend):
    x = (rows("normal", 60, 3, np.float64) * 1e-40).astype(np.float32)
    labels, _ = gpuclust.pairwise_distances_argmin_min(backend.asarray(x), x[:5])
    assert np.array_equal(labels.get(), reference(x, x[:5]).argmin(axis=1))
