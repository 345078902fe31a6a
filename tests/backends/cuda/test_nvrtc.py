"""The kernels compile for real GPUs, keep their values in registers, and fit in shared memory."""

import pytest

from bench.gpu.kernels import declared_kernels
from gpuclust.backends.cuda.pairwise import tiles
from gpuclust.backends.cuda.pairwise.argmin import ARGMIN, ROOM_FOR_SUMS
from gpuclust.backends.cuda.runtime.launch import Kernel
from tests.simt import nvrtc
from tests.simt.emulator import CompileError
from tests.simt.gpu import SHARED_MEMORY_KIB

KERNELS = declared_kernels()
# Architectures differ in the filter's instructions and tiles. One kernel of each other loop stands for the rest.
COVERING = [(k, v) for k in KERNELS for v in k.variants if v in ("filter", "split", "doubles")]
COVERING += [(ARGMIN, "narrow16/float"), (ARGMIN, "general/double")]
# The tests install the oldest NVRTC that the package allows of each major version.
CASES = [(k, v, 90, major) for k in KERNELS for v in k.variants for major in nvrtc.PACKAGES]
CASES += [(k, v, a, 13) for k, v in COVERING for a in (75, 80, 120) if tiles.exists(v, a)]


@pytest.fixture(autouse=True)
def _nvrtc(unavailable):
    if not all(map(nvrtc.installed, nvrtc.PACKAGES)):
        unavailable("NVRTC 12 or 13 is not installed")


@pytest.mark.parametrize(
    ("kernel", "variant", "architecture", "major"), CASES, ids=lambda value: getattr(value, "name", None)
)
def test_compiles_and_fits(kernel, variant, architecture, major):
    report = nvrtc.report(kernel, variant, architecture, major)
    assert report.registers > 0 and report.spilled == 0
    if variant in tiles.TILES:
        assert report.stack == 0  # A register array indexed at run time moves to the stack.
        dynamic = tiles.tile(variant, architecture).shared_bytes + ROOM_FOR_SUMS
        assert report.shared + dynamic <= SHARED_MEMORY_KIB[architecture] * 1024


def test_errors_and_spills_are_seen(monkeypatch):
    code = """template <int N> __global__ void __launch_bounds__(1024, 2) hog(volatile float* p) {
      float v[N];
      _Pragma("unroll") for (int i = 0; i < N; ++i) v[i] = p[i];
      _Pragma("unroll") for (int i = 0; i < N; ++i) p[i] = v[N - 1 - i]; }"""
    monkeypatch.setattr(nvrtc, "source", lambda file: code)
    kernel = Kernel("hog.cu", "hog", ("64", "nonsense"))
    assert nvrtc.report(kernel, "64", 90).spilled > 0
    with pytest.raises(CompileError, match="nonsense"):
        nvrtc.report(kernel, "nonsense", 90)
