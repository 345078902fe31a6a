"""Checks of scalar parameters. Each raises a `ValueError` that names the parameter, the rule and the value."""

from __future__ import annotations

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state


def check_count(value: Any, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}; got {value!r}.")
    return int(value)


def check_number(value: Any, name: str, least: float = 0, *, strict: bool = False, finite: bool = True) -> float:
    """Accept a real number of at least `least`, or above it if `strict`."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (number > least if strict else number >= least) or (finite and math.isinf(number)):
        rule = f"{'a finite' if finite else 'a'} number {'above' if strict else 'of at least'} {least}"
        raise ValueError(f"{name} must be {rule}; got {value!r}.")
    return number


def check_choice(value: Any, name: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
    return value


def check_flag(value: Any, name: str) -> bool:
    if not isinstance(value, Integral | np.bool_):
        raise ValueError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def check_n_clusters(value: Any, n_rows: int, name: str = "n_clusters") -> int:
    if check_count(value, name) > n_rows:
        raise ValueError(f"n_samples={n_rows} should be >= {name}={value}.")
    return int(value)


def check_generator(random_state: Any) -> np.random.Generator:
    """Return the one host generator that all of a call's draws come from.

    As in scikit-learn, None follows `numpy.random.seed`, and a generator that is passed in advances.
    """
    if isinstance(random_state, np.random.Generator):
        return random_state
    if isinstance(random_state, Integral):
        return np.random.default_rng(check_count(random_state, "random_state", 0))
    return np.random.default_rng(check_random_state(random_state).randint(2**31 - 1, size=4))
