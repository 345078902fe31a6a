"""EM that goes on to the optimum, by quasi-Newton steps (Jamshidian and Jennrich, 1997).

Where components overlap, a round of EM covers a tiny share of the way that is left, and a small gain does not mean
that the optimum is near. But the round also gives the gradient, nearly: in terms of a mixture's moments, that is the
change that it makes in the natural parameters. So L-BFGS can learn the curvature from the last few rounds, with the EM
step as its preconditioner. It reads the rows no more than EM does for a step, and it forecasts the gain that is left.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from gpuclust.inputs.host_metrics import host_job
from gpuclust.progress import Report
from gpuclust.prototype.gaussian import covariances
from gpuclust.prototype.gaussian.covariances import Floats
from gpuclust.prototype.gaussian.em import EM, IllDefinedCovariance, Run
from gpuclust.prototype.gaussian.gaussians import Mixture

# Gains are in mean log density. Chance alone adds half a nat to the total for each free parameter, so a fit ends when
# the forecast is a small share of that, a few times in a row.
_NATS_A_PARAMETER, _LEAST_TOL, _MOST_TOL, _QUIET_ROUNDS = 2e-4, 1e-8, 1e-4, 3
_ROUGH_GAIN = 1e-2  # While a round gains more, the curvature changes too fast to be learned.
# Components that lie apart: EM's next gain is under this, and under this share of its last.
_APART_GAIN, _APART_RATE = 2e-6, 1 / 16
# Spare components creep for ever. From this round on, a window of rounds must gain more than this and than chance.
_CREEP_FROM, _CREEP_WINDOW, _CREEP_GAIN = 75, 10, 1e-3
_HISTORY = 6
_COPIES = 3 * _HISTORY + 12  # Of the parameters, in the history and in the points at hand.
_TRIALS, _SHORTEST_STEP = 2, 2.0**-8


class _Round(NamedTuple):
    before: Mixture
    after: Mixture
    bound: float  # The mean log density of `before`.


class _Point(NamedTuple):
    """A round in `_Coordinates`."""

    round: _Round
    position: Floats
    step: Floats
    gradient: Floats


class _Secant(NamedTuple):
    """A move, with the fall in the gradient and in the EM step along it."""

    move: Floats
    gradient: Floats
    step: Floats
    curvature: float


@np.errstate(over="ignore", invalid="ignore")  # With no floor a variance can vanish. Plain rounds then take over.
def converge(em: EM, mixture: Mixture, max_iter: int, report: Report, last: float = -math.inf) -> Run:
    """Improve a mixture, whose mean log density was `last`, until it is at an optimum."""
    chance = covariances.n_parameters(em.kind, *mixture.means.shape) / 2 / em.rows.n_rows
    tol = min(max(2 * _NATS_A_PARAMETER * chance, _LEAST_TOL), _MOST_TOL)
    bounds: list[float] = []
    for latest, converged in islice(_rounds(em, mixture, tol, last), max_iter):
        mixture = latest.after
        bounds.append(latest.bound)
        report("Mixture", len(bounds), max_iter)
        creeps = len(bounds) >= _CREEP_FROM and np.ptp(bounds[-_CREEP_WINDOW:]) < max(_CREEP_GAIN, chance)
        if converged or creeps:
            return Run(mixture, bounds, True)
    return Run(mixture, bounds, False)


def _rounds(em: EM, start: Mixture, tol: float, last: float) -> Iterator[tuple[_Round, bool]]:
    """Yield each round that is kept, and whether the fit may end there. The first ones are plain EM."""
    latest = _round(em, start)
    yield latest, abs(latest.bound - last) < tol / 100
    while True:
        last, latest = latest.bound, _round(em, latest.after)
        if (gain := abs(latest.bound - last)) < _ROUGH_GAIN:
            break
        yield latest, False
    if gain < tol / 100:
        yield latest, True
    coordinates = _Coordinates(latest.before, em.floor)
    point = coordinates.point(latest)
    yield latest, float(point.gradient @ point.step) < max(tol / 100, min(_APART_GAIN, _APART_RATE * gain))

    way_out = "Give tol a number, which runs plain EM."
    host_job().require(_COPIES * point.position.nbytes, "Accelerating this mixture's fit", way_out)
    history: deque[_Secant] = deque(maxlen=_HISTORY)
    direction, quiet = point.step, 0
    while True:
        found = _line_search(em, coordinates, point, direction) if history else None
        if found is None:
            history.clear()
            found = 1.0, _round(em, point.round.after)
        length, latest = found
        previous, point = point, coordinates.point(latest)
        if secant := _secant(previous, point, length):
            history.append(secant)
        direction = _direction(point, history)
        quiet = quiet + 1 if abs(point.gradient @ direction) < tol else 0
        # EM itself lowers the density only where the floor holds it back, and then there is no more to gain.
        yield latest, quiet >= _QUIET_ROUNDS or previous.round.bound - latest.bound > _rounding(em, previous)


def _round(em: EM, mixture: Mixture) -> _Round:
    return _Round(mixture, *em.improve(mixture))


def _rounding(em: EM, point: _Point) -> float:
    """Return about how far rounding can move the mean log density near this point."""
    return 2 * float(np.finfo(em.rows.dtype).eps) * math.sqrt(em.rows.n_features) + 1e-13 * abs(point.round.bound)


def _direction(point: _Point, history: deque[_Secant]) -> Floats:
    """L-BFGS's two loops. The preconditioner turns a gradient into its EM step, and so any sum of them too."""
    gradient, direction, shares = point.gradient.copy(), point.step.copy(), []
    for secant in reversed(history):
        shares.append(secant.move @ gradient / secant.curvature)
        gradient -= shares[-1] * secant.gradient
        direction -= shares[-1] * secant.step
    for secant, share in zip(history, reversed(shares), strict=True):
        direction += (share - secant.gradient @ direction / secant.curvature) * secant.move
    return direction


def _line_search(em: EM, coordinates: _Coordinates, point: _Point, direction: Floats) -> tuple[float, _Round] | None:
    """Return a length of step that does not lower the density, and the round from there, if one is soon found."""
    slope, length, trials = point.gradient @ direction, 1.0, 0
    while slope > 0 and length >= _SHORTEST_STEP and trials < _TRIALS:
        if (mixture := coordinates.mixture(point.position + length * direction)) is None:
            length /= 2
            continue
        try:
            trial = _round(em, mixture)
        except IllDefinedCovariance:  # Plain EM may never come here.
            return None
        loss = point.round.bound - trial.bound
        if loss <= _rounding(em, point):
            return length, trial
        length *= max(0.1, length * slope / (length * slope + loss) / 2)  # The top of the parabola.
        trials += 1
    return None


def _secant(old: _Point, new: _Point, length: float) -> _Secant | None:
    """Where the density is nearly flat or convex, Powell's damping makes the next step five times as long."""
    move, gradient, step = new.position - old.position, old.gradient - new.gradient, old.step - new.step
    expected, curvature = length * (old.gradient @ move), gradient @ move
    if not expected > 0:
        return None
    if curvature < 0.2 * expected:
        share = 0.8 * expected / (expected - curvature)
        gradient = share * gradient + (1 - share) * length * old.gradient
        step = share * step + (1 - share) * length * old.step
        curvature = 0.2 * expected
    return _Secant(move, gradient, step, curvature)


class _Coordinates:
    """A mixture as one vector: its components' masses, and their first and second moments about the `origin`'s means.

    The rows fix the totals of those over the components. So a straight line keeps the whole mixture's mean and
    covariance, and stays near the ridge that EM creeps along. No step depends on the features' units.
    """

    def __init__(self, origin: Mixture, floor: Floats) -> None:
        self.kind, self.pivots, self.floor = origin.kind, origin.means, floor
        self.shape = origin.covariances.shape

    def point(self, latest: _Round) -> _Point:
        position = self._moments(latest.before)
        gradient = self._natural_parameters(latest.after) - self._natural_parameters(latest.before)
        return _Point(latest, position, self._moments(latest.after) - position, gradient)

    def mixture(self, position: Floats) -> Mixture | None:
        """Return the mixture at this position, unless a weight is not positive or a variance is under the floor."""
        k = len(self.pivots)
        mass, first, second = np.split(position, [k, k + self.pivots.size])
        if not mass.min() > 0:
            return None
        shifts = first.reshape(k, -1) / mass[:, None]
        spreads = second.reshape(self.shape) / self._masses(mass) - self._squares(shifts, mass)
        if (factors := covariances.factors_of(spreads)) is None:
            return None
        mixture = Mixture(self.kind, mass / mass.sum(), self.pivots + shifts, spreads, factors)
        return mixture if (mixture.sharpness * self.floor).max() < 1.001 else None

    def _moments(self, mixture: Mixture) -> Floats:
        mass, shifts = mixture.weights, mixture.means - self.pivots
        second = (mixture.covariances + self._squares(shifts, mass)) * self._masses(mass)
        return np.concatenate([mass, mass[:, None] * shifts, second], axis=None)

    def _natural_parameters(self, mixture: Mixture) -> Floats:
        """Return what multiplies each of the moments in the log density of rows whose components are known."""
        shifts, precisions = mixture.means - self.pivots, covariances.precisions_of(mixture.factors)
        pulls = shifts * precisions if precisions.ndim == 2 else (shifts[:, None] @ precisions)[:, 0]
        heights = np.log(mixture.weights) + np.log(covariances.diagonals(mixture.factors)).sum(axis=1)
        return np.concatenate([heights - (pulls * shifts).sum(axis=1) / 2, pulls, precisions / -2], axis=None)

    def _masses(self, mass: Floats) -> Floats | float:
        """Return the mass behind each covariance, in a shape that multiplies it."""
        return 1.0 if self.kind == "tied" else mass.reshape(-1, *[1] * (len(self.shape) - 1))

    def _squares(self, shifts: Floats, mass: Floats) -> Floats:
        """Return what these shifts of the means add to the covariances about the pivots."""
        if self.kind == "tied":
            return ((shifts.T * mass) @ shifts)[None]
        if self.kind == "full":
            return shifts[:, :, None] * shifts[:, None]
        return covariances.pooled(self.kind, shifts**2, mass)
