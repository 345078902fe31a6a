import pytest

from gpuclust.backends import cuda
from gpuclust.backends.cuda.pairwise import dot_filter


@pytest.fixture
def always_filter(monkeypatch):
    """Keep the filter on data where the backend would see that the direct loop is faster."""
    monkeypatch.setattr(dot_filter.FilterSource, "_resolves", lambda self, resolution: True)


@pytest.fixture
def fresh_backend():
    """Forget the loaded kernels and the probes' results, before the test and after it."""
    cuda._backend.cache_clear()
    yield
    cuda._backend.cache_clear()
