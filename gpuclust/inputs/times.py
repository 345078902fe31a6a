"""Dates, times and durations as seconds, so that neither the unit nor the container changes a distance."""

from __future__ import annotations

import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

TIME_TYPES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_SECOND = np.timedelta64(1, "s")


def seconds(times: Any) -> NDArray[np.float64]:
    """Convert datetime64, from 1970 on, or timedelta64. NaT becomes NaN."""
    microseconds = _in_microseconds(times)
    origin = np.zeros((), microseconds.dtype)
    out = (microseconds - origin) / _SECOND
    if has_nanoseconds(times):
        out = out + (times - microseconds) / _SECOND
    return out


def seconds_of(value: Any) -> float:
    """Convert one object of the `TIME_TYPES`. A date and time with no zone is taken as UTC."""
    if hasattr(value, "to_numpy"):  # pandas' own hold nanoseconds.
        value = value.to_numpy()
    if isinstance(value, np.generic):
        return float(seconds(value))
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(_EPOCH, value)
    elif isinstance(value, datetime.date) and not isinstance(value, datetime.datetime):
        value = datetime.datetime.combine(value, datetime.time())
    if isinstance(value, datetime.datetime):
        value = value.replace(tzinfo=value.tzinfo or datetime.UTC) - _EPOCH
    return value.total_seconds()


def has_nanoseconds(times: Any) -> bool:
    """Tell whether any time has digits below a microsecond, which float64 seconds since 1970 cannot keep apart."""
    if np.datetime_data(times.dtype)[0] not in ("ns", "ps", "fs", "as"):
        return False
    return bool((times > _in_microseconds(times)).any())


def _in_microseconds(times: Any) -> Any:
    return times.astype(f"{times.dtype.kind}8[us]")
