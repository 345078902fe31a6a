"""Missing parts, failed probes and the fall back to the CPU."""

import subprocess
import sys
from unittest.mock import Mock

import pytest

import gpuclust
from gpuclust import backends
from gpuclust.backends import cuda
from gpuclust.backends.cuda import hardware, launch
from gpuclust.backends.protocol import BackendUnavailableError
from tests.simt import strict_cupy as cp


@pytest.mark.parametrize(
    ("driver", "message"),
    [(None, r"NVIDIA driver.*CuPy.*cuda13"), ((12, 4), r'needs CuPy.*pip install "\.\[cuda12\]"')],
)
def test_missing_cupy_is_named(monkeypatch, driver, message):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(hardware, "driver_version", lambda: driver)
    with pytest.raises(BackendUnavailableError, match=message):
        cuda.load()
    assert not cuda.is_available.__wrapped__()


def test_a_missing_or_old_device_is_named(gpu, monkeypatch):
    monkeypatch.setattr(hardware, "driver_version", lambda: (13, 0))
    assert cuda.is_available.__wrapped__()
    gpu.compute_capability = 61
    with pytest.raises(BackendUnavailableError, match=r"7\.5 or later; this one has 6\.1"):
        cuda.load()
    gpu.present = False
    with pytest.raises(BackendUnavailableError, match="needs a device that CuPy can use"):
        cuda.load()


def test_looking_for_a_gpu_imports_no_cupy():
    script = """
import sys
from gpuclust.backends import cuda
from gpuclust.backends.cuda import hardware
if not hardware.devices() and not hardware.driver_version():
    assert not cuda.is_available()
assert "cupy" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.usefixtures("fresh_backend")
@pytest.mark.parametrize(
    ("family", "old", "new", "message"),
    [
        ("sums", "struct Ledger {", "struct Ledger { nonsense", "did not compile"),
        ("sums", "unsigned(digits[b] >> 32)", "unsigned(digits[b] >> 32) + 9", "its sums differ"),
        ("seeding", "prices[c] < prices[best]", "prices[c] > prices[best]", "its seeds differ"),
    ],
)
def test_a_broken_kernel_is_refused(gpu, monkeypatch, family, old, new, message):
    source = launch.source
    monkeypatch.setattr(launch, "source", lambda file: source(file).replace(old, new))
    monkeypatch.setattr(cuda, "is_available", lambda: True)
    with gpuclust.use_backend("cuda"), pytest.raises(BackendUnavailableError, match=message):
        backends.select([family], work=0, on_device=False)
    gpu.forget_traffic()
    with gpuclust.use_backend("auto"), pytest.warns(RuntimeWarning, match=f"Using the CPU.*{message}"):
        assert backends.select([family], work=1e15, on_device=False).name == "numpy"
    assert gpu.launches == []


@pytest.mark.usefixtures("fresh_backend")
@pytest.mark.parametrize("error", [ImportError("no cuBLAS"), cp.cuda.compiler.CompileException("no headers")])
def test_a_missing_part_of_the_toolkit_is_named(gpu, monkeypatch, error):
    monkeypatch.setattr(cp.ndarray, "sum", Mock(side_effect=error))
    with pytest.raises(BackendUnavailableError, match=str(error)):
        cuda.load(["sums"])


@pytest.mark.usefixtures("fresh_backend")
def test_a_family_is_probed_once(gpu):
    cuda.load(["sums"])
    assert "by_label" in gpu.launches
    gpu.forget_traffic()
    cuda.load(["sums"])
    assert gpu.launches == []
