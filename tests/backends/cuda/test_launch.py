"""The launch helper catches what CuPy lets through."""

import numpy as np
import pytest

from gpuclust.backends import cuda_backend
from gpuclust.backends.cuda import launch
from gpuclust.backends.cuda.arguments import Packed, Rows, Totals, marshal
from gpuclust.backends.cuda.sums import EXTENT
from tests.simt import strict_cupy as cp


def test_arguments_are_checked(gpu):
    strided = cp.zeros((4, 4))[::2]
    for mistake in (3, 1.0, True, np.zeros(4), strided, Rows.of(strided), Totals(sums=np.zeros(4))):
        with pytest.raises(TypeError, match="A kernel takes"):
            marshal(mistake)
    with pytest.raises(OverflowError):
        marshal(Packed(width=2**31))


def test_launch_shapes_are_checked(gpu):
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


def test_a_prepared_launch_checks_its_last_arguments(gpu):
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
