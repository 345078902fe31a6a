"""The pinned pipeline. The stand-in raises if a buffer is reused too soon, or a copy's source is not pinned."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuclust.backends import cuda_backend
from tests.marks import also_on_device
from tests.simt import gpu as model


@pytest.mark.parametrize("cuts", [[], [10], [7, 14], [1, 1, 15], list(range(20))])
def test_chunks_make_up_the_array(backend, cuts):
    x = np.arange(120, dtype=np.int16).reshape(20, 6)[:, ::2]
    chunks = [backend.to_host(chunk).copy() for chunk in backend.upload_chunks(np.split(x, cuts), np.float32)]
    assert list(map(len, chunks)) == np.diff([0, *cuts, 20]).tolist()
    assert_array_equal(np.concatenate(chunks), x.astype(np.float32), strict=True)


@also_on_device
def test_the_next_copy_starts_before_the_caller_gets_a_chunk(gpu):
    backend, x, before = cuda_backend(), np.arange(500.0).reshape(100, 5), gpu.used
    with backend.xp.cuda.Stream(non_blocking=True):
        sent = [(len(gpu.uploads), float(chunk.sum())) for chunk in backend.upload_chunks(np.split(x, 4), np.float64)]
    assert sent == list(zip([2, 3, 4, 4], x.reshape(4, -1).sum(axis=1), strict=True))
    assert gpu.peak - before <= x.nbytes / 2 + 8


@also_on_device
def test_stopping_early_leaves_nothing_behind(gpu):
    before = gpu.used
    chunks = cuda_backend().upload_chunks(list(np.ones((10, 10, 5))), np.float64)
    next(chunks)
    chunks.close()
    assert gpu.used == before
    assert not any("staging" in thread.name for thread in threading.enumerate())


@pytest.mark.parametrize("wait", [(model.Stream, "wait_event"), (model.Event, "synchronize")], ids=lambda w: w[1])
def test_the_stand_in_would_notice_a_missing_wait(gpu, monkeypatch, wait):
    monkeypatch.setattr(*wait, lambda *args: None)
    with pytest.raises(model.StreamRace):
        for chunk in cuda_backend().upload_chunks(np.split(np.arange(40.0), 4), np.float64):
            chunk.sum()
