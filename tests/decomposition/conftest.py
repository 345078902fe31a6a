import pytest

from gpuclust.backends.blas import single_threaded_blas


@pytest.fixture(autouse=True)
def one_blas_thread():
    """On busy cores, LAPACK's threads take seconds over the small references of these tests."""
    with single_threaded_blas():
        yield
