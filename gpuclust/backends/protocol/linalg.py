"""Products of centred rows and of kernel matrices, and passes over columns."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from enum import IntEnum
from typing import Any, NamedTuple, Protocol

from numpy.typing import DTypeLike

from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.fixed_point import Extent

Operator = Callable[[Array], Array]
"""Multiplies a symmetric matrix by a block of column vectors."""


class Form(IntEnum):
    GAUSSIAN = 0  # exp(−gamma |a − b|²)
    POLYNOMIAL = 1  # (gamma a·b + coef0)^degree
    SIGMOID = 2  # tanh(gamma a·b + coef0)


class Similarity(NamedTuple):
    """The kernel function of kernel PCA. A polynomial may overflow, which the caller looks for."""

    form: Form
    gamma: float
    degree: float = 1.0
    coef0: float = 0.0


class Linalg(Protocol):
    """`mean` is float64, and is subtracted in float64 before anything is rounded to `dtype`.

    Kernel matrices are float64 if `x` is, and otherwise float32. What they multiply, and the product, is float64.
    """

    def extent(self, values: Array) -> Extent:
        """Measure an array of any shape and any of the row dtypes. It need not be finite or moderate."""

    def column_moments(self, x: Array, pivot: Array) -> tuple[Array, Array]:
        """Return the float64 column sums of `x - pivot` and of its square. `pivot` is float64, of shape (d,)."""

    def center(self, x: Array, mean: Array, dtype: DTypeLike) -> Array:
        """Return `x - mean`."""

    def scatter(self, x: Array, mean: Array, dtype: DTypeLike) -> Array:
        """Return `(x - mean).T @ (x - mean)` in float64. Only short runs of rows are summed in `dtype`."""

    def total(
        self, product: Callable[[Array], Array], shape: tuple[int, int], x: Array, mean: Array, dtype: DTypeLike
    ) -> Array:
        """Add up `product(block)` in float64, over blocks of `x - mean` in `dtype`, which it may overwrite.

        It returns an array of this `shape`, and takes about a multiply-add for each entry and row.
        """

    def project(self, x: Array, mean: Array, axes: Array) -> Array:
        """Return `(x - mean) @ axes`, in the dtype of `axes`, which may be in Fortran order."""

    def lapack(self, function: Callable[..., Any], matrix: Array, *args: Any, **options: Any) -> Any:
        """Call `xp.matmul` or a function of `xp.linalg`. A solver that fails raises `LinAlgError`, a `ValueError`."""

    def eigenpairs(self, matrix: Array, count: int) -> tuple[Array, Array]:
        """Return a symmetric matrix's `count` largest eigenvalues, falling, and their vectors as rows."""

    def kernel_matrix(self, x: Array, y: Array, similarity: Similarity) -> Array:
        """Return the (n, m) kernel matrix."""

    def kernel_times(self, x: Array, y: Array, similarity: Similarity, vectors: Array) -> Array:
        """Return `kernel_matrix(x, y, similarity) @ vectors`, a tile at a time."""

    def kernel_operator(self, x: Array, similarity: Similarity, room: int) -> AbstractContextManager[Operator]:
        """Yield `kernel_times` of `x` with itself, as a function of the vectors.

        It keeps up to `room` bytes of tiles between calls, and works out the others again, with the same result.
        """
