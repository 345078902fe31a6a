"""cuSOLVER's failures reach the caller."""

import numpy as np
import pytest

from gpuclust import PCA, KernelPCA, use_backend
from gpuclust.backends import cuda_backend
from tests.simt import strict_cupy as cp
from tests.simt import strict_cupyx


@pytest.mark.parametrize(
    ("status", "raised", "message"),
    [("INVALID_VALUE", ValueError, "matrix of 3 rows"), ("INTERNAL_ERROR", RuntimeError, "INTERNAL_ERROR")],
)
def test_eigenpairs_ask_for_errors_and_explain_a_refusal(gpu, monkeypatch, status, raised, message):
    def eigh(matrix):
        assert strict_cupyx.settings["linalg"] == "raise"
        raise RuntimeError(f"CUSOLVER_STATUS_{status}")

    monkeypatch.setattr(cp.linalg, "eigh", eigh)
    with pytest.raises(raised, match=message):
        cuda_backend().linalg.eigenpairs(cp.asarray(np.eye(3)), 1)


@pytest.mark.parametrize("name", ["svd", "qr", "solve"])
def test_every_other_solver_asks_for_errors(gpu, monkeypatch, name):
    solver = getattr(cp.linalg, name)
    settings = []

    def watched(*args, **options):
        settings.append(strict_cupyx.settings["linalg"])
        return solver(*args, **options)

    monkeypatch.setattr(cp.linalg, name, watched)
    model = KernelPCA(2, fit_inverse_transform=True) if name == "solve" else PCA(svd_solver="full")
    with use_backend("cuda"):
        model.fit(np.random.default_rng(0).normal(size=(20, 3)))
    assert set(settings) == {"raise"}
