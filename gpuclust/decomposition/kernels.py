"""Kernel functions by name, on the backend of one job."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpuclust.backends import to_host
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.linalg import Form, Operator, Similarity
from gpuclust.execution.job import Job
from gpuclust.inputs.arrays import result_dtype
from gpuclust.inputs.metrics import resolve
from gpuclust.inputs.parameters import check_choice, check_number

_FORMS = {"rbf": Form.GAUSSIAN, "poly": Form.POLYNOMIAL, "sigmoid": Form.SIGMOID}
_NAMES = ("linear", "cosine", *_FORMS, "precomputed")


class Kernel:
    """A named kernel. `place` gives the rows that the other methods take."""

    def __init__(self, job: Job, name: str, similarity: Similarity) -> None:
        self.job, self.name, self.similarity = job, name, similarity

    @property
    def is_dot_product(self) -> bool:
        """Whether the placed rows are themselves the feature space."""
        return self.name in ("linear", "cosine")

    def place(self, x: Array, y: Array) -> tuple[Array, Array]:
        space = resolve(self.job, "cosine" if self.name == "cosine" else "euclidean", {}, x, y)
        if y is not x:
            return space.place(self.job, x, y, for_values=True)
        x = space.place(self.job, x, for_values=True)[0]
        return x, self.job.move(x, result_dtype(x))

    def matrix(self, x: Array, y: Array) -> Array:
        """Return a new (n, m) kernel matrix."""
        return self._finite(self.job.backend.linalg.kernel_matrix(x, y, self.similarity))

    def times(self, x: Array, y: Array, vectors: Array) -> Array:
        return self._finite(self.job.backend.linalg.kernel_times(x, y, self.similarity, vectors))

    @contextmanager
    def operator(self, x: Array) -> Iterator[Operator]:
        """Yield the product with the rows' own matrix, of which as much is kept as fits in half the free memory."""
        backend = self.job.backend
        room = 2**24 if len(x) <= 1000 else backend.free_memory() // 2  # Asking takes longer than a small fit.
        with backend.linalg.kernel_operator(x, self.similarity, room) as times:
            yield lambda vectors: self._finite(times(vectors))

    def _finite(self, values: Array) -> Array:
        if values.size and not self.job.backend.linalg.extent(values).largest < 1e150:
            raise ValueError(
                f"The {self.name} kernel is not finite on these rows. Scale them, lower gamma or degree, "
                "or use float64. A fractional degree also needs gamma × x·y + coef0 >= 0."
            )
        return values


class GivenKernel(Kernel):
    """A kernel whose matrix comes from the user: as `X` itself, or from a function of two rows."""

    def __init__(self, job: Job, function: Callable[..., float] | None, parameters: dict[str, Any]) -> None:
        self.job, self.name, self.function, self.parameters = job, "given", function, parameters

    def place(self, x: Array, y: Array) -> tuple[Array, Array]:
        return self.job.move(self.job.place(x, "X")[0], result_dtype(x)), y

    def matrix(self, x: Array, y: Array) -> Array:
        return self._given(x, y).copy()

    def times(self, x: Array, y: Array, vectors: Array) -> Array:
        return _product(self._given(x, y), vectors)

    @contextmanager
    def operator(self, x: Array) -> Iterator[Operator]:
        matrix = self._given(x, x)
        yield lambda vectors: _product(matrix, vectors)

    def _given(self, x: Array, y: Array) -> Array:
        if self.function is None:
            return x
        self.job.require(len(x) * len(y) * x.itemsize, "The matrix of a callable kernel", "Use a named kernel.")
        matrix, others = np.empty((len(x), len(y)), x.dtype), to_host(y)
        for line, row in zip(matrix, to_host(x), strict=True):
            line[:] = [self.function(row, other, **self.parameters) for other in others]
        return self.job.place(matrix, "The kernel matrix")[0]


def resolve_kernel(job: Job, kernel: Any, gamma: float, degree: Any, coef0: Any, parameters: Any) -> Kernel:
    """Check scikit-learn's kernel parameters, and return the kernel that they describe."""
    if callable(kernel):
        return GivenKernel(job, kernel, parameters or {})
    name = check_choice("poly" if kernel == "polynomial" else kernel, "kernel", _NAMES)
    numbers = gamma, check_number(degree, "degree"), check_number(coef0, "coef0", -math.inf)
    if name == "precomputed":
        return GivenKernel(job, None, {})
    return Kernel(job, name, Similarity(_FORMS[name], *numbers) if name in _FORMS else Similarity(Form.POLYNOMIAL, 1.0))


def _product(matrix: Array, vectors: Array) -> Array:
    return (matrix @ vectors.astype(matrix.dtype)).astype(np.float64)
