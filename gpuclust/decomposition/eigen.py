"""The leading eigenpairs of a symmetric operator, by a restarted block Krylov method."""

from __future__ import annotations

import itertools
import warnings
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuclust.backends import to_host
from gpuclust.backends.protocol import Array, Backend
from gpuclust.backends.protocol.decomposition import Operator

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
    firsts, lasts = values[: max(0, count - width)], values[width - 1 : -1]
    if ((lasts > (1 - max(1e-3, 10 * accuracy.tol)) * firsts) & (lasts > accuracy.roundoff * values[0])).any():
        return _search(_Subspace(backend, times, size, block, block), count, accuracy)
    return values, vectors


class _Subspace:
    """An orthonormal basis, its images over `unit`, and the operator in that basis. The first `used` rows count."""

    def __init__(self, backend: Backend, times: Operator, size: int, block: int, width: int) -> None:
        self.backend, self.times, self.block, self.width = backend, times, block, width
        capacity = min(size, max(3 * (block + width), 80))
        self.basis, self.images = backend.xp.empty((2, capacity, size))
        self.projected, self.used, self.unit = np.zeros((capacity, capacity)), 0, 0.0
        self.rng = np.random.default_rng(0)  # Any start leads to the same answer, and this makes every fit repeatable.

    def grow(self, leads: Array, steps: int, roundoff: float) -> None:
        """Add the main directions of `leads`, then those of their images, and so on. Random ones fill up a block."""
        size = self.basis.shape[1]
        while self.used < len(self.basis) and (steps > 0 or self.used < self.block):
            if steps <= 0 or not len(leads):
                leads = self.outside(self.backend.asarray(self.rng.standard_normal((self.width, size))))
            room = min(self.width, len(self.basis) - self.used)
            fresh = _orthonormal(self.backend, self.outside(_orthonormal(self.backend, leads, room)), room)
            new = slice(self.used, self.used + len(fresh))
            self.basis[new], self.images[new], self.used = fresh, self.times(fresh.T).T, new.stop
            images = self.images[new]
            self.unit = self.unit or float(abs(images).max()) or 1.0  # Squares of the eigenvalues may not fit.
            images /= self.unit
            self.projected[new, : self.used] = to_host(overlaps := images @ self.basis[: self.used].T)
            if (steps := steps - 1) > 0:
                leads = images - overlaps @ self.basis[: self.used]
                leads = _rows_where(self.backend, leads, _lengths(leads) > 16 * roundoff * _lengths(images))

    def outside(self, vectors: Array) -> Array:
        basis = self.basis[: self.used]
        return vectors - (vectors @ basis.T) @ basis

    def make_room(self, values: Array, mixes: Array, steps: int) -> None:
        """Keep only the best vectors, if these steps would not fit."""
        capacity, size = self.basis.shape
        if capacity < size and self.used + steps * self.width > capacity:
            best, kept = mixes[: capacity // 2], capacity // 2
            self.basis[:kept], self.images[:kept] = best @ self.basis[: self.used], best @ self.images[: self.used]
            self.projected[:kept, :kept], self.used = np.diag(values[:kept]), kept


def _search(space: _Subspace, count: int, accuracy: Accuracy) -> tuple[Array, Array]:
    """Each round grows the space from the residuals of the best vectors so far.

    That spans block Lanczos's space, but forgives a product that was rounded to float32.
    """
    backend, block = space.backend, space.block
    space.grow(space.basis[:0], -(-block // space.width), accuracy.roundoff)
    for done in itertools.count(1):
        values, mixes = np.linalg.eigh(space.projected[: space.used, : space.used])  # It reads the lower triangle.
        values, mixes = values[::-1], backend.asarray(mixes.T[::-1])
        residuals = space.outside(mixes[:block] @ space.images[: space.used])
        norm = max(abs(values).max(), accuracy.norm / space.unit)
        open_ = _lengths(residuals) > accuracy.tol * abs(values[:block]) + 4 * accuracy.roundoff * norm
        if not open_[:count].any() or space.used == space.basis.shape[1]:
            break
        if done == accuracy.max_iter:
            message = f"The eigenvectors had not converged after {done} rounds. Raise max_iter or tol."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
            break
        # A slow search stops less often to look, since that costs as much as a product with a small matrix.
        steps = max(-(-int(open_.sum()) // space.width), min(3, 1 + done // 4))
        space.make_room(values, mixes, steps)
        space.grow(_rows_where(backend, residuals, open_), steps, accuracy.roundoff)
    return values[:count] * space.unit, mixes[:count] @ space.basis[: space.used]


def _lengths(vectors: Array) -> Array:
    return np.sqrt(to_host((vectors * vectors).sum(axis=1)))


def _rows_where(backend: Backend, vectors: Array, mask: Array) -> Array:
    return vectors if mask.all() else vectors[backend.asarray(np.flatnonzero(mask))]


def _orthonormal(backend: Backend, vectors: Array, most: int) -> Array:
    """Return orthonormal rows for the `most` main directions of these, less those that are lost in rounding."""
    products = to_host(vectors @ vectors.T)
    lengths = np.sqrt(products.diagonal())
    values, mixes = np.linalg.eigh(products / np.outer(lengths, lengths))
    kept = slice(-min(most, int((values > 1e-12 * values[-1]).sum())), None)
    return backend.asarray((mixes[:, kept] / np.sqrt(values[kept])).T / lengths) @ vectors
