"""Which lane holds which element. The layouts are CuTe's, so they check the emulator independently of the kernels.

A layout is the strides, in a column-major matrix, of a lane's number (as 4 × 8) and of a value's (as 2 × 2 × 2).
"""

from pathlib import Path

import numpy as np
import pytest

from gpuclust.backends import cuda_backend
from gpuclust.backends.cuda.runtime import launch
from tests.backends.cuda.cases import on_cuda

ACCUMULATOR = (32, 1), (16, 8)
OPERANDS = {  # By depth: the dtypes of operands and sums, and the layouts of A (16 × depth) and B (8 × depth).
    16: ("f2", "f4", ((32, 1), (16, 8, 128)), ((16, 1), (8, 64))),
    4: ("f8", "f8", ((16, 1), (8,)), ((8, 1), ())),
}


def fragments(matrix, layout):
    (across, down), by_bit = layout
    lanes, values = np.arange(32)[:, None], np.arange(2 ** len(by_bit))
    places = lanes % 4 * across + lanes // 4 * down + sum((values >> i & 1) * step for i, step in enumerate(by_bit))
    return matrix.ravel("F")[places]


def run(xp, name, *arrays):
    code = launch.source("core/ptx.cuh") + Path(__file__).with_name("fragments.cu").read_text()
    module = xp.RawModule(code=code, options=launch.OPTIONS, name_expressions=[name])
    arrays = tuple(map(xp.asarray, arrays))
    module.get_function(name)((1,), (32,), arrays)
    return arrays[-1].get()


def check_product(xp, depth):
    operand, total, of_a, of_b = OPERANDS[depth]
    a, b, c = (np.random.default_rng(shape).integers(-9, 9, shape) for shape in [(16, depth), (8, depth), (16, 8)])
    operands = fragments(a.astype(operand), of_a), fragments(b.astype(operand), of_b)
    found = run(xp, f"product<{depth}>", *operands, fragments(c.astype(total), ACCUMULATOR))
    assert np.array_equal(found, fragments(a @ b.T + c, ACCUMULATOR))


@on_cuda
@pytest.mark.parametrize("depth", OPERANDS)
def test_products(backend, depth):
    if depth == 4 and backend.device.architecture < 80:
        pytest.skip("Turing has no float64 products")
    check_product(backend.xp, depth)


@pytest.mark.parametrize(("architecture", "depth"), [(75, 16), (80, 4)])
def test_products_made_of_two_smaller_ones(gpu, architecture, depth):
    gpu.compute_capability = architecture
    check_product(cuda_backend().xp, depth)


@on_cuda
def test_loading_matrices(backend):
    words = np.arange(128, dtype=np.uint32)
    found = run(backend.xp, "load_matrices", words, np.zeros((32, 4), np.uint32))
    assert np.array_equal(found, words.reshape(4, 32).T)
