"""EM that goes on to the optimum, by quasi-Newton steps (Jamshidian and Jennrich, 1997).

Where components overlap, an iteration of EM covers a tiny share of the way that is left, and a small gain does not mean
that the optimum is near. But the iteration also gives the gradient, nearly: in terms of a mixture's moments, that is
the change that it makes in the natural parameters. So L-BFGS can learn the curvature from the last few iterations, with
the EM step as its preconditioner. It reads the rows no more than EM does for a step, and it predicts the gain that is
left. Gains are in mean log density.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from gpuclust.execution.job import host_job
from gpuclust.progress import Report
from gpuclust.prototype.gaussian import covariances
from gpuclust.prototype.gaussian.coordinates import MomentCoordinates
from gpuclust.prototype.gaussian.covariances import Floats
from gpuclust.prototype.gaussian.em import EM, IllDefinedCovariance, MixtureFit
from gpuclust.prototype.gaussian.parameters import Mixture

# Chance alone adds half a nat to the total log density for each free parameter. So a fit ends when the predicted gain
# is a small share of that, a few times in a row.
_TOL_SHARE_OF_CHANCE = 4e-4
_LEAST_TOL = 1e-8
_MOST_TOL = 1e-4
_PATIENCE = 3

_PLAIN_EM_GAIN = 1e-2  # While an iteration gains more, the curvature changes too fast to be learned.

# Well separated components need no acceleration. EM's next gain is then under this, and under this share of its last.
_SEPARATED_GAIN = 2e-6
_SEPARATED_RATE = 1 / 16

# Spare components gain a little for ever. From this iteration on, a window must gain more than this and than chance.
_STALL_FROM = 75
_STALL_WINDOW = 10
_STALL_GAIN = 1e-3

_HISTORY = 6
_COPIES = 3 * _HISTORY + 12  # Of the parameters, in the history and in the points at hand.
_LINE_SEARCH_TRIALS = 2
_SHORTEST_STEP = 2.0**-8


class _EMIteration(NamedTuple):
    before: Mixture
    after: Mixture
    bound: float  # The mean log density of `before`.


class _Point(NamedTuple):
    """An iteration in `MomentCoordinates`."""

    iteration: _EMIteration
    position: Floats
    em_step: Floats
    gradient: Floats


class _Secant(NamedTuple):
    """A move, with the fall in the gradient and in the EM step along it."""

    move: Floats
    gradient_fall: Floats
    em_step_fall: Floats
    curvature: float


@np.errstate(over="ignore", invalid="ignore")  # With no `reg_covar` a variance can vanish. Plain EM then takes over.
def accelerated_em(
    em: EM, mixture: Mixture, max_iter: int, report: Report, last_bound: float = -math.inf
) -> MixtureFit:
    """Improve a mixture until it is at an optimum."""
    chance = covariances.n_parameters(em.kind, *mixture.means.shape) / 2 / em.rows.n_rows
    tol = min(max(_TOL_SHARE_OF_CHANCE * chance, _LEAST_TOL), _MOST_TOL)
    bounds: list[float] = []
    for latest, converged in islice(_iterations(em, mixture, tol, last_bound), max_iter):
        mixture = latest.after
        bounds.append(latest.bound)
        report("Mixture", len(bounds), max_iter)
        stalled = len(bounds) >= _STALL_FROM and np.ptp(bounds[-_STALL_WINDOW:]) < max(_STALL_GAIN, chance)
        if converged or stalled:
            return MixtureFit(mixture, bounds, converged=True)
    return MixtureFit(mixture, bounds, converged=False)


def _iterations(em: EM, start: Mixture, tol: float, last_bound: float) -> Iterator[tuple[_EMIteration, bool]]:
    """Yield each iteration that is kept, and whether the fit may end there. The first ones are plain EM."""
    no_gain = tol / 100
    latest = _iterate(em, start)
    yield latest, abs(latest.bound - last_bound) < no_gain
    while True:
        last_bound = latest.bound
        latest = _iterate(em, latest.after)
        gain = abs(latest.bound - last_bound)
        if gain < _PLAIN_EM_GAIN:
            break
        yield latest, False
    if gain < no_gain:
        yield latest, True
        return

    coordinates = MomentCoordinates(latest.before, em.reg_covar)
    point = _point(coordinates, latest)
    next_gain = float(point.gradient @ point.em_step)
    yield latest, next_gain < max(no_gain, min(_SEPARATED_GAIN, _SEPARATED_RATE * gain))

    way_out = "Give tol a number, which runs plain EM."
    host_job().require(_COPIES * point.position.nbytes, "Accelerating this mixture's fit", way_out)
    history: deque[_Secant] = deque(maxlen=_HISTORY)
    direction = point.em_step
    small_gains = 0
    while True:
        found = _line_search(em, coordinates, point, direction) if history else None
        if found is None:
            history.clear()
            found = 1.0, _iterate(em, point.iteration.after)
        length, latest = found
        previous = point
        point = _point(coordinates, latest)
        if secant := _secant(previous, point, length):
            history.append(secant)
        direction = _lbfgs_direction(point, history)
        small_gains = small_gains + 1 if abs(point.gradient @ direction) < tol else 0
        # EM itself lowers the density only where `reg_covar` holds it back, and then there is no more to gain.
        fell = previous.iteration.bound - latest.bound > _rounding(em, previous)
        yield latest, small_gains >= _PATIENCE or fell


def _iterate(em: EM, mixture: Mixture) -> _EMIteration:
    improved, bound = em.iterate(mixture)
    return _EMIteration(mixture, improved, bound)


def _point(coordinates: MomentCoordinates, iteration: _EMIteration) -> _Point:
    position = coordinates.position(iteration.before)
    em_step = coordinates.position(iteration.after) - position
    gradient = coordinates.natural_parameters(iteration.after) - coordinates.natural_parameters(iteration.before)
    return _Point(iteration, position, em_step, gradient)


def _rounding(em: EM, point: _Point) -> float:
    """Return about how far rounding can move the mean log density near this point."""
    of_rows = 2 * float(np.finfo(em.rows.dtype).eps) * math.sqrt(em.rows.n_features)
    return of_rows + 1e-13 * abs(point.iteration.bound)


def _lbfgs_direction(point: _Point, history: deque[_Secant]) -> Floats:
    """L-BFGS's two loops. The preconditioner turns a gradient into its EM step, and so any sum of them too."""
    gradient = point.gradient.copy()
    direction = point.em_step.copy()
    alphas = []
    for secant in reversed(history):
        alpha = secant.move @ gradient / secant.curvature
        gradient -= alpha * secant.gradient_fall
        direction -= alpha * secant.em_step_fall
        alphas.append(alpha)
    for secant, alpha in zip(history, reversed(alphas), strict=True):
        beta = secant.gradient_fall @ direction / secant.curvature
        direction += (alpha - beta) * secant.move
    return direction


def _line_search(
    em: EM, coordinates: MomentCoordinates, point: _Point, direction: Floats
) -> tuple[float, _EMIteration] | None:
    """Return a length of step that does not lower the density, and the iteration from there, if one is soon found."""
    slope = point.gradient @ direction
    length = 1.0
    trials = 0
    while slope > 0 and length >= _SHORTEST_STEP and trials < _LINE_SEARCH_TRIALS:
        mixture = coordinates.mixture_at(point.position + length * direction)
        if mixture is None:
            length /= 2
            continue
        try:
            trial = _iterate(em, mixture)
        except IllDefinedCovariance:  # Plain EM may never come here.
            return None
        loss = point.iteration.bound - trial.bound
        if loss <= _rounding(em, point):
            return length, trial
        to_top_of_parabola = length * slope / (length * slope + loss) / 2
        length *= max(0.1, to_top_of_parabola)
        trials += 1
    return None


def _secant(old: _Point, new: _Point, length: float) -> _Secant | None:
    """Where the density is nearly flat or convex, Powell's damping makes the next step five times as long."""
    move = new.position - old.position
    gradient_fall = old.gradient - new.gradient
    em_step_fall = old.em_step - new.em_step
    curvature = gradient_fall @ move
    expected = length * (old.gradient @ move)
    if not expected > 0:
        return None
    if curvature < 0.2 * expected:
        theta = 0.8 * expected / (expected - curvature)
        gradient_fall = theta * gradient_fall + (1 - theta) * length * old.gradient
        em_step_fall = theta * em_step_fall + (1 - theta) * length * old.em_step
        curvature = 0.2 * expected
    return _Secant(move, gradient_fall, em_step_fall, curvature)
