"""The launch helper catches what CuPy lets through."""

from itertools import pairwise

import numpy as np
import pytest

from gpuclust.backends import cuda_backend
from gpuclust.backends.cuda.linalg.columns import EXTENT
from gpuclust.backends.cuda.runtime import launch
from gpuclust.backends.cuda.runtime.arguments import Packed, RowsView, Totals, marshal
from tests.marks import also_on_device


@also_on_device
def test_arguments_are_checked(gpu):
    cp = cuda_backend().xp
    strided = cp.zeros((4, 4))[::2]
    for mistake in (3, 1.0, True, np.zeros(4), strided, RowsView.of(strided), Totals(sums=np.zeros(4))):
        with pytest.raises(TypeError, match="A kernel takes"):
            marshal(mistake)
    with pytest.raises(OverflowError):
        marshal(Packed(width=2**31))


@also_on_device
def test_launch_shapes_are_checked(gpu):
    cp = cuda_backend().xp
    device, found = cuda_backend().device, cp.zeros(2, np.uint64)
    arguments = cp.ones(1, np.uint32), np.int64(1), found
    device.launch(EXTENT, 0, 32, *arguments, variant="unsigned")
    assert gpu.launches == []
    for grid in (-1, 2**31, (1, 65536)):
        with pytest.raises(ValueError, match="grid"):
            device.launch(EXTENT, grid, 32, *arguments, variant="unsigned")
    with pytest.raises(ValueError, match="shared memory"):
        device.launch(EXTENT, 1, 32, *arguments, variant="unsigned", shared=device.shared_limit + 1)
    with pytest.raises(ValueError, match="not compiled for 'char'"):
        device.launch(EXTENT, 1, 32, *arguments, variant="char")
    device.launch(EXTENT, 1, 32, *arguments, variant="unsigned", shared=device.shared_limit)
    assert found[0] == 1


@also_on_device
def test_a_prepared_launch_checks_its_last_arguments(gpu):
    cp = cuda_backend().xp
    found = cp.zeros(2, np.uint64)
    step = cuda_backend().device.prepare(EXTENT, 1, 32, cp.ones(1, np.uint32), np.int64(1), variant="unsigned")
    with pytest.raises(TypeError, match="contiguous"):
        step(cp.zeros(4, np.uint64)[::2])
    step(found)
    assert found[0] == 1


def test_headers_are_part_of_the_source(monkeypatch, tmp_path):
    (tmp_path / "a.cu").write_text('#include "b.cuh"\n#include "b.cuh"\nlast')
    (tmp_path / "b.cuh").write_text("#pragma once\nheader")
    monkeypatch.setattr(launch, "_kernels_folder", lambda: tmp_path)
    text = launch.source.__wrapped__("a.cu")
    assert text.count("header") == 1 and "#include" not in text and text.endswith('#line 3 "a.cu"\nlast\n')


@pytest.mark.parametrize(
    ("seconds_a_row", "sizes"), [(1e-9, [10, 80, 640, 270]), (5e-4, [10, 80, 200, 200, 200, 200, 110]), (1, [10] * 100)]
)
def test_launches_are_paced_by_the_time_that_they_take(gpu, monkeypatch, seconds_a_row, sizes):
    parts = [(0, 0)]
    monkeypatch.setattr(launch.time, "perf_counter", lambda: parts[-1][1] * seconds_a_row * 0.999)
    cuda_backend().device.paced(1000, 10, 10, lambda begin, end: parts.append((begin, end)))
    assert [end - begin for begin, end in parts[1:]] == sizes
    assert all(before[1] == after[0] for before, after in pairwise(parts))
