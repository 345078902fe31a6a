"""The leading eigenpairs of a symmetric operator, by block Lanczos with thick restarts (Wu and Simon, 2000)."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuclust import tuning
from gpuclust.backends import to_host
from gpuclust.backends.blas import single_threaded_blas
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.backend import Backend
from gpuclust.backends.protocol.linalg import Operator
from gpuclust.warn import warn

MAX_ITER = 1000
_CLUSTERED = 1e-3  # Eigenvalues that are closer than this share of their size may have copies that went unseen.
_LEAST_NEW_SQUARE = 0.01  # A unit vector with less than this outside the basis came from rounding.


class Accuracy(NamedTuple):
    """A pair has converged when its residual is at most `tol` times its eigenvalue, plus the operator's rounding."""

    tol: float
    roundoff: float
    norm: float = 0.0  # Of what was rounded, where that exceeds the operator's own.
    max_iter: int = MAX_ITER

    @classmethod
    def of(cls, dtype: type, tol: float = 0.0) -> Accuracy:
        attainable = 1e-10 if dtype == np.float64 else 1e-5
        return cls(max(tol, attainable), float(np.finfo(dtype).eps))

    def rounding(self, values: Array) -> float:
        """Return about how far rounding moves an eigenvalue of the operator that has these."""
        return self.roundoff * max(abs(values).max(), self.norm)


def block_size(count: int) -> int:
    """Add a few spare vectors to those wanted. They widen the spectral gap that sets the pace."""
    spare = max(3, count // 5)
    return tuning.LANCZOS_VECTORS_PER_PASS * math.ceil((count + spare) / tuning.LANCZOS_VECTORS_PER_PASS)


def iterating_pays(size: int, count: int) -> bool:
    """Tell whether Lanczos on a stored matrix takes less time than decomposing all of it."""
    return size >= tuning.LANCZOS_LEAST_SIZE + tuning.LANCZOS_SIZE_PER_VECTOR * block_size(count)


def leading_eigenpairs(
    backend: Backend, operator: Operator, size: int, count: int, accuracy: Accuracy
) -> tuple[Array, Array]:
    """Return the `count` largest eigenvalues, falling and on the host, and their float64 vectors as rows.

    `operator` multiplies a (size, width) block. A narrow one takes far fewer products in all, but sees no more than
    `width` copies of an eigenvalue. So if that many are close together, the search is repeated at the full width.
    """
    block = block_size(count)
    width = min(block, 16 * math.ceil(block / 64))  # About a quarter.
    values, vectors = _iterate(_KrylovSpace(backend, operator, size, block, width), count, accuracy)
    if _has_cluster(values, width, accuracy):
        return _iterate(_KrylovSpace(backend, operator, size, block, block), count, accuracy)
    return values, vectors


def _has_cluster(values: Array, width: int, accuracy: Accuracy) -> bool:
    """Tell whether any `width` eigenvalues in a row, before the last, are close together and clear of zero."""
    firsts = values[: max(0, len(values) - width)]
    lasts = values[width - 1 : -1]
    rounding = accuracy.rounding(values)
    close = firsts - lasts < max(_CLUSTERED, 10 * accuracy.tol) * firsts + 4 * rounding
    return bool((close & (lasts > 2 * rounding)).any())


def _iterate(space: _KrylovSpace, count: int, accuracy: Accuracy) -> tuple[Array, Array]:
    steps = 1
    for iteration in itertools.count(1):
        space.extend(steps)
        values, coordinates = space.ritz_pairs()
        allowed = accuracy.tol * abs(values[:count]) + 4 * accuracy.rounding(values)
        n_unconverged = int(np.count_nonzero(space.residual_norms(coordinates[:count]) > allowed))
        if n_unconverged == 0 or space.n_vectors == space.size:
            break
        if iteration == accuracy.max_iter:
            message = f"The eigenvectors had not converged after {iteration} iterations. Raise max_iter or tol."
            warn(message, ConvergenceWarning)
            break
        unchecked = min(tuning.LANCZOS_MOST_STEPS_UNCHECKED, 1 + iteration // 4)  # A slow search is checked less often.
        steps = max(math.ceil(n_unconverged / space.width), unchecked)
        space.restart_if_full(values, coordinates, steps)
    return values[:count], space.vectors(coordinates[:count])


class _KrylovSpace:
    """An orthonormal basis, of which the first `n_vectors` rows count, and the operator projected on it.

    The basis spans the images of all its blocks but the newest. The part of that one's image which lies outside is
    `coupling.T @ next_block`.
    """

    def __init__(self, backend: Backend, operator: Operator, size: int, block: int, width: int) -> None:
        self.size = size
        self.width = width
        self.n_vectors = 0
        self._backend = backend
        self._operator = operator
        self._block = block
        self._capacity = min(size, max(3 * (block + width), tuning.LANCZOS_LEAST_BASIS))
        self._basis = backend.xp.empty((self._capacity, size))
        self._projected = np.zeros((self._capacity, self._capacity))  # Only its lower triangle is filled in.
        self._next_block = self._basis[:0]
        self._coupling = np.zeros((0, 0))
        self._rng = np.random.default_rng(0)  # Any start leads to the same answer, and this makes every fit repeatable.

    def extend(self, steps: int) -> None:
        """Take Lanczos steps, and at first as many as fill a whole block.

        The random start does not count: it has so little of a small eigenvalue's vector as to seem converged.
        """
        while self.n_vectors < self._capacity and (steps > 0 or self.n_vectors < self.width + self._block):
            self._step()
            steps -= 1

    def ritz_pairs(self) -> tuple[Array, Array]:
        """Return the projected operator's eigenvalues, falling, and as rows their vectors' coordinates."""
        values, coordinates = np.linalg.eigh(self._projected[: self.n_vectors, : self.n_vectors], UPLO="L")
        return values[::-1], coordinates.T[::-1]

    def residual_norms(self, coordinates: Array) -> Array:
        in_newest_block = coordinates[:, -len(self._coupling) :]
        return np.hypot.reduce(in_newest_block @ self._coupling.T, axis=1)  # Squares could overflow.

    def vectors(self, coordinates: Array) -> Array:
        return self._backend.asarray(coordinates) @ self._basis[: self.n_vectors]

    def restart_if_full(self, values: Array, coordinates: Array, steps: int) -> None:
        """Keep only the leading Ritz vectors, if these steps would not fit."""
        if self._capacity < self.size and self.n_vectors + steps * self.width > self._capacity:
            kept = self._capacity // 2
            self._basis[:kept] = self.vectors(coordinates[:kept])
            self._projected[:kept, :kept] = np.diag(values[:kept])
            self.n_vectors = kept

    def _step(self) -> None:
        """Add the next block to the basis, or random vectors if nothing is left of it. Then find the one after."""
        block = self._orthonormalized(self._next_block) if self.n_vectors else self._next_block
        while not len(block):
            draws = self._rng.standard_normal((min(self.width, self.size - self.n_vectors), self.size))
            block = self._orthonormalized(self._backend.asarray(draws))
        new = slice(self.n_vectors, self.n_vectors + len(block))
        self._basis[new] = block
        self.n_vectors = new.stop

        basis = self._basis[: self.n_vectors]
        images = self._operator(block.T).T
        overlaps = images @ basis.T
        self._projected[new, : self.n_vectors] = to_host(overlaps)
        outside = images - overlaps @ basis
        with single_threaded_blas():  # Its threads would wait for one another at each column.
            q, r = self._backend.linalg.qr(outside.T, "reduced")
        self._next_block = q.T
        self._coupling = to_host(r)

    def _orthonormalized(self, vectors: Array) -> Array:
        """Return orthonormal rows that span these vectors' parts outside the basis."""
        basis = self._basis[: self.n_vectors]
        vectors = vectors - (vectors @ basis.T) @ basis
        squares, combinations = np.linalg.eigh(to_host(vectors @ vectors.T))
        kept = squares > _LEAST_NEW_SQUARE
        return self._backend.asarray((combinations[:, kept] / np.sqrt(squares[kept])).T) @ vectors
