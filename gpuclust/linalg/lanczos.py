"""The leading eigenpairs of a symmetric operator, by block Lanczos with thick restarts."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuclust.backends import to_host
from gpuclust.backends.blas import single_threaded_blas
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.backend import Backend
from gpuclust.backends.protocol.linalg import Operator
from gpuclust.warn import warn

MOST_ROUNDS = 1000


class Accuracy(NamedTuple):
    """A pair has converged when its residual is at most `tol` times its eigenvalue, plus the operator's rounding."""

    tol: float
    roundoff: float
    norm: float = 0.0  # Of what was rounded, where that exceeds the operator's own.
    max_iter: int = MOST_ROUNDS

    @classmethod
    def of(cls, dtype: type, tol: float = 0.0) -> Accuracy:
        return cls(max(tol, 1e-10 if dtype == np.float64 else 1e-5), float(np.finfo(dtype).eps))

    def rounding(self, values: Array) -> float:
        """Return about how far rounding moves an eigenvalue of the operator that has these."""
        return self.roundoff * max(abs(values).max(), self.norm)


def block_size(count: int) -> int:
    """A few spare vectors widen the gap that sets the pace. A pass costs about the same for 1 vector as for 8."""
    return (count + max(3, count // 5) + 7) // 8 * 8


def iterating_pays(size: int, count: int) -> bool:
    """Tell whether some twenty products with a stored matrix take less time than reducing all of it."""
    return size >= 48 + 18 * block_size(count)


def leading_eigenpairs(
    backend: Backend, times: Operator, size: int, count: int, accuracy: Accuracy
) -> tuple[Array, Array]:
    """Return the `count` largest eigenvalues, falling and on the host, and their float64 vectors as rows.

    `times` multiplies a (size, width) block. A narrow one takes far fewer products in all, but sees no more than
    `width` copies of an eigenvalue. So if that many are close together, the search is repeated at the full width.
    """
    block = block_size(count)
    width = min(block, 16 * -(-block // 64))
    values, vectors = _search(_Subspace(backend, times, size, block, width), count, accuracy)
    firsts, lasts, rounding = values[: max(0, count - width)], values[width - 1 : -1], accuracy.rounding(values)
    if ((firsts - lasts < max(1e-3, 10 * accuracy.tol) * firsts + 4 * rounding) & (lasts > 2 * rounding)).any():
        return _search(_Subspace(backend, times, size, block, block), count, accuracy)
    return values, vectors


class _Subspace:
    """An orthonormal basis, of which the first `used` rows count, and the operator in that basis.

    The basis holds the images of all its blocks but the newest. What that one's have outside is `reach.T @ leads`.
    """

    def __init__(self, backend: Backend, times: Operator, size: int, block: int, width: int) -> None:
        self.backend, self.times, self.block, self.width = backend, times, block, width
        capacity = min(size, max(3 * (block + width), 80))
        self.basis, self.projected, self.used = backend.xp.empty((capacity, size)), np.zeros((capacity, capacity)), 0
        self.leads, self.reach = self.basis[:0], np.zeros((0, 0))
        self.rng = np.random.default_rng(0)  # Any start leads to the same answer, and this makes every fit repeatable.

    def grow(self, steps: int) -> None:
        """Add the leads, then those of their images, and so on. Random vectors stand in where they run out.

        The random start does not count towards a whole block: it meets a faint axis so weakly as to seem converged.
        """
        backend, size = self.backend, self.basis.shape[1]
        while self.used < len(self.basis) and (steps > 0 or self.used < self.width + self.block):
            fresh = self._orthonormal(self.leads) if self.used else self.leads
            while not len(fresh):
                draws = self.rng.standard_normal((min(self.width, size - self.used), size))
                fresh = self._orthonormal(backend.asarray(draws))
            new = slice(self.used, self.used + len(fresh))
            self.basis[new], images, self.used = fresh, self.times(fresh.T), new.stop
            basis = self.basis[: self.used]
            self.projected[new, : self.used] = to_host(overlaps := images.T @ basis.T)
            outside = images.T - overlaps @ basis
            with single_threaded_blas():  # Its threads would meet once for each column.
                leads, reach = backend.linalg.lapack(backend.xp.linalg.qr, outside.T)
            self.leads, self.reach, steps = leads.T, to_host(reach), steps - 1

    def make_room(self, values: Array, mixes: Array, steps: int) -> None:
        """Keep only the best vectors, if these steps would not fit."""
        capacity, size = self.basis.shape
        if capacity < size and self.used + steps * self.width > capacity:
            kept = capacity // 2
            self.basis[:kept] = self.backend.asarray(mixes[:kept]) @ self.basis[: self.used]
            self.projected[:kept, :kept], self.used = np.diag(values[:kept]), kept

    def _orthonormal(self, vectors: Array) -> Array:
        """Return orthonormal rows for these vectors' parts outside the basis. A lead with little there was rounding."""
        basis = self.basis[: self.used]
        vectors = vectors - (vectors @ basis.T) @ basis
        squares, mixes = np.linalg.eigh(to_host(vectors @ vectors.T))
        kept = squares > 0.01
        return self.backend.asarray((mixes[:, kept] / np.sqrt(squares[kept])).T) @ vectors


def _search(space: _Subspace, count: int, accuracy: Accuracy) -> tuple[Array, Array]:
    steps = 1
    for done in itertools.count(1):
        space.grow(steps)
        values, mixes = np.linalg.eigh(space.projected[: space.used, : space.used])  # It reads the lower triangle.
        values, mixes = values[::-1], mixes.T[::-1]
        residuals = np.hypot.reduce(mixes[:count, -len(space.reach) :] @ space.reach.T, axis=1)  # Squares may not fit.
        n_open = np.count_nonzero(residuals > accuracy.tol * abs(values[:count]) + 4 * accuracy.rounding(values))
        if not n_open or space.used == space.basis.shape[1]:
            break
        if done == accuracy.max_iter:
            message = f"The eigenvectors had not converged after {done} rounds. Raise max_iter or tol."
            warn(message, ConvergenceWarning)
            break
        # A slow search stops less often to look, since that costs as much as a product with a small matrix.
        steps = max(-(-int(n_open) // space.width), min(3, 1 + done // 4))
        space.make_room(values, mixes, steps)
    return values[:count], space.backend.asarray(mixes[:count]) @ space.basis[: space.used]
