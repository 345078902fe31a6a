"""scikit-learn's kernel parameters, turned into kernel matrices on the backend of one job."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

import numpy as np

from gpuclust import tuning
from gpuclust.backends import to_host
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.linalg import KernelFunction, KernelKind, Operator
from gpuclust.execution.job import Job
from gpuclust.inputs.arrays import result_dtype
from gpuclust.inputs.metrics.definitions import resolve
from gpuclust.inputs.parameters import check_choice, check_number

_KINDS = {"rbf": KernelKind.GAUSSIAN, "poly": KernelKind.POLYNOMIAL, "sigmoid": KernelKind.SIGMOID}
_NAMES = ("linear", "cosine", *_KINDS, "precomputed")
_DOT_PRODUCT = KernelFunction(KernelKind.POLYNOMIAL, gamma=1.0)
_LARGEST_VALUE = 1e150  # The solvers square the values.
_SMALL_CACHE_BYTES = 2**24  # Holds the whole matrix of a small fit.


class KernelOnBackend(Protocol):
    job: Job
    is_dot_product: bool  # Whether the placed rows are themselves the feature space.

    def place(self, x: Array, y: Array) -> tuple[Array, Array]:
        """Return the rows as the other methods take them."""

    def matrix(self, x: Array, y: Array) -> Array:
        """Return a new (n, m) kernel matrix."""

    def matmul(self, x: Array, y: Array, vectors: Array) -> Array:
        """Return `matrix(x, y) @ vectors`, in float64."""

    def operator(self, x: Array) -> AbstractContextManager[Operator]:
        """Yield the product with the rows' own matrix, for repeated use."""


def resolve_kernel(job: Job, kernel: Any, gamma: float, degree: Any, coef0: Any, parameters: Any) -> KernelOnBackend:
    """Check scikit-learn's kernel parameters, and return the kernel that they describe."""
    if callable(kernel):
        return GivenKernel(job, kernel, parameters or {})
    name = check_choice("poly" if kernel == "polynomial" else kernel, "kernel", _NAMES)
    degree = check_number(degree, "degree")
    coef0 = check_number(coef0, "coef0", -math.inf)
    if name == "precomputed":
        return GivenKernel(job, None, {})
    function = KernelFunction(_KINDS[name], gamma, degree, coef0) if name in _KINDS else _DOT_PRODUCT
    return NamedKernel(job, name, function)


class NamedKernel:
    """A kernel that the backend works out."""

    def __init__(self, job: Job, name: str, function: KernelFunction) -> None:
        self.job = job
        self.is_dot_product = name in ("linear", "cosine")
        self.name = name
        self._function = function

    def place(self, x: Array, y: Array) -> tuple[Array, Array]:
        space = resolve(self.job, "cosine" if self.name == "cosine" else "euclidean", {}, x, y)
        if y is not x:
            return space.place(self.job, x, y, for_values=True)
        x = space.place(self.job, x, for_values=True)[0]
        return x, self.job.move(x, result_dtype(x))

    def matrix(self, x: Array, y: Array) -> Array:
        return self._finite(self.job.backend.linalg.kernel_matrix(x, y, self._function))

    def matmul(self, x: Array, y: Array, vectors: Array) -> Array:
        return self._finite(self.job.backend.linalg.kernel_matmul(x, y, self._function, vectors))

    @contextmanager
    def operator(self, x: Array) -> Iterator[Operator]:
        backend = self.job.backend
        cache_bytes = _SMALL_CACHE_BYTES if len(x) <= tuning.KERNEL_PCA_SMALL_ROWS else backend.free_memory() // 2
        with backend.linalg.kernel_operator(x, self._function, cache_bytes) as operator:
            yield lambda vectors: self._finite(operator(vectors))

    def _finite(self, values: Array) -> Array:
        if values.size and not self.job.backend.linalg.extent(values).largest < _LARGEST_VALUE:
            raise ValueError(
                f"The {self.name} kernel is not finite on these rows. Scale them, lower gamma or degree, "
                "or use float64. A fractional degree also needs gamma × x·y + coef0 >= 0."
            )
        return values


class GivenKernel:
    """A kernel whose matrix comes from the user: from a function of two rows, or with none, as `X` itself."""

    is_dot_product = False

    def __init__(self, job: Job, function: Callable[..., float] | None, parameters: dict[str, Any]) -> None:
        self.job = job
        self._function = function
        self._parameters = parameters

    def place(self, x: Array, y: Array) -> tuple[Array, Array]:
        return self.job.move(self.job.place(x, "X")[0], result_dtype(x)), y

    def matrix(self, x: Array, y: Array) -> Array:
        return self._given(x, y).copy()

    def matmul(self, x: Array, y: Array, vectors: Array) -> Array:
        return _product(self._given(x, y), vectors)

    @contextmanager
    def operator(self, x: Array) -> Iterator[Operator]:
        matrix = self._given(x, x)
        yield lambda vectors: _product(matrix, vectors)

    def _given(self, x: Array, y: Array) -> Array:
        if self._function is None:
            return x
        self.job.require(len(x) * len(y) * x.itemsize, "The matrix of a callable kernel", "Use a named kernel.")
        matrix = np.empty((len(x), len(y)), x.dtype)
        others = to_host(y)
        for i, row in enumerate(to_host(x)):
            matrix[i] = [self._function(row, other, **self._parameters) for other in others]
        return self.job.place(matrix, "The kernel matrix")[0]


def _product(matrix: Array, vectors: Array) -> Array:
    return (matrix @ vectors.astype(matrix.dtype)).astype(np.float64)
