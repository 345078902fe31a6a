import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpuclust.linalg.lanczos import Accuracy, leading_eigenpairs

SIZE, COUNT = 300, 40
SPECTRA = {
    "falling": 0.9 ** np.arange(SIZE),
    "flat": np.linspace(2, 1, SIZE),
    "steep": 0.2 ** np.arange(SIZE),
    "low rank": np.r_[5.0, 3, 1, np.zeros(SIZE - 3)],
    "zero": np.zeros(SIZE),
    "two values": np.r_[np.full(30, 2.0), np.ones(SIZE - 30)],
    "more copies than a block is wide": np.r_[9.0, np.full(25, 4.0), 0.8 ** np.arange(SIZE - 26)],
    "near copies": np.r_[4 + 1e-7 * np.arange(25), 0.8 ** np.arange(SIZE - 25)],
    "indefinite": np.r_[0.9 ** np.arange(SIZE - 5), -np.arange(5.0)],
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", SPECTRA)
def test_finds_every_leading_eigenvalue(backend, name, dtype):
    basis = np.linalg.qr(np.random.default_rng(1).normal(size=(SIZE, SIZE))).Q
    matrix = basis * SPECTRA[name] @ basis.T
    tolerance = 1e-4 if dtype == np.float32 else 1e-9
    placed = backend.asarray(matrix, dtype)

    def operator(block):
        return (placed @ block.astype(dtype)).astype(np.float64)

    values, vectors = leading_eigenpairs(backend, operator, SIZE, COUNT, Accuracy.of(dtype))
    vectors = backend.to_host(vectors)
    assert_allclose(values, np.sort(SPECTRA[name])[::-1][:COUNT], atol=tolerance)
    assert_allclose(vectors @ vectors.T, np.eye(COUNT), atol=1e-9)
    assert_allclose(vectors @ matrix, values[:, None] * vectors, atol=tolerance)
