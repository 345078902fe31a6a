"""Every instantiation passes its probe, and no loop goes without one."""

import pytest

from bench.gpu.kernels import declared_kernels
from gpuclust.backends.cuda.linkage import centroid_nn
from gpuclust.backends.cuda.neighbors import searches
from gpuclust.backends.cuda.pairwise import argmin, tiles
from tests.backends.cuda.cases import on_cuda

KERNELS = declared_kernels()


@on_cuda
@pytest.mark.parametrize(
    ("kernel", "variant"),
    [(kernel, variant) for kernel in KERNELS if kernel.probe for variant in kernel.variants],
    ids=lambda value: getattr(value, "name", None),
)
def test_a_probe_launches_its_own_variant_and_passes(backend, monkeypatch, kernel, variant):
    device, loaded = backend.device, []
    if variant in tiles.TILES and not tiles.exists(variant, device.architecture):
        pytest.skip("this GPU has no such loop")
    load = type(device).load
    monkeypatch.setattr(type(device), "load", lambda self, *which: loaded.append(which) or load(self, *which))
    device._probe(kernel, variant)
    assert (kernel, variant) in loaded


def test_every_kernel_over_loops_is_probed():
    unprobed = {kernel for kernel in KERNELS if not kernel.probe and set(kernel.variants) & set(tiles.TILES)}
    # The probes of the kernels that they work with run the first three. The last only proposes a bound.
    assert unprobed == {argmin.RECHECK, argmin.BOUND_LEAST, centroid_nn.GUESS_NEAREST, searches.NEAREST_BY_SHARE}
