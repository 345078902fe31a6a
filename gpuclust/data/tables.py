"""Tables with text and missing cells, as rows of floats. Data frames are read without importing their library."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from gpuclust.backends import cuda_backend, is_on_device, to_host
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.distances import MISSING
from gpuclust.data.arrays import as_rows

Category: TypeAlias = str | int | float
Categories: TypeAlias = list[list[Category] | None]
"""For each column, its values in the order of their codes; or None, where it holds quantities."""


def is_table(X: Any) -> bool:
    """Tell whether `X` is a data frame, or an array or nested list of more than numbers."""
    if is_on_device(X) or issparse(X):
        return False
    return hasattr(X, "columns") or np.asarray(X).dtype.kind in "OSUT"


def mark_missing(rows: Array) -> Array:
    """Return floats with `MISSING` in the place of NaN."""
    rows = rows.astype(np.float32) if rows.dtype == np.float16 else rows
    return _xp(rows).where(_xp(rows).isnan(rows), rows.dtype.type(MISSING), rows)


def encode(tables: Sequence[Any], categories: Any, categorical: Any, *, exact: bool) -> tuple[list[Array], Categories]:
    """Return float64 rows for the tables X and, if there is one, Y; and the categories that their codes stand for.

    Without `categories`, a column holds categories if it has any text, has a categorical dtype, or is listed in
    `categorical`; with `exact`, also if float64 would merge its whole numbers. With `categories`, values that they
    lack get further codes, after all the known ones.
    """
    columns = [_columns(table, name) for table, name in zip(tables, "XY", strict=False)]
    width, names = len(columns[0]), [list(table.columns) for table in tables if hasattr(table, "columns")]
    if len(columns[-1]) != width:
        raise ValueError(f"X has {width} features, but Y has {len(columns[-1])}.")
    if names and names[0] != names[-1]:
        raise ValueError(f"X and Y must have the same columns in the same order; got {names[0]} and {names[-1]}.")
    if categories is not None and len(categories) != width:
        raise ValueError(f"X has {width} features, but categories has {len(categories)} entries.")
    labels = names[0] if names else list(range(width))
    listed = set() if categorical is None else _positions(categorical, labels)
    rows, learned = [np.empty((len(table[0]), width), order="F") for table in columns], []
    for f, parts in enumerate(zip(*columns, strict=True)):
        cells = [_Cells(part, f"Column {labels[f]!r} of {name}") for part, name in zip(parts, "XY", strict=False)]
        if categories is not None:
            known = None if categories[f] is None else [_plain(value) for value in categories[f]]
        elif f in listed or any(c.are_categories(exact) for c in cells) or all(c.are_missing() for c in cells):
            known = _in_order(cells)
        else:
            known = None
        codes = None if known is None else {v: i for i, v in enumerate(dict.fromkeys(known + _in_order(cells)))}
        for table, part in zip(rows, cells, strict=True):
            table[:, f] = part.quantities() if codes is None else part.coded(codes)
        learned.append(None if codes is None else list(codes))
    return [as_rows(table, name) for table, name in zip(rows, "XY", strict=False)], learned


def decode(rows: Array, categories: Categories | None) -> Array:
    """Undo `encode`. With text the result holds objects, and None for missing."""
    if categories is None or all(known is None for known in categories):
        return _xp(rows).where(rows.astype(np.float64) == MISSING, rows.dtype.type(np.nan), rows)
    cells = np.full(rows.shape, None, object)
    for (i, f), value in np.ndenumerate(to_host(rows)):
        if value != MISSING:
            cells[i, f] = float(value) if (known := categories[f]) is None else known[int(value)]
    return cells


def _xp(rows: Array) -> Any:
    return cuda_backend().xp if is_on_device(rows) else np


class _Cells:
    """One column: an array of numbers, or else its distinct values and an index into them."""

    def __init__(self, column: Any, where: str) -> None:
        self.where = where
        dtype = column.dtype
        called = "" if isinstance(dtype, np.dtype) else str(dtype).lower()  # NumPy is slow to name its own.
        self.declared = called.startswith(("categor", "enum"))
        self.numbers: NDArray[Any] | None = None
        if called in ("str", "string") and hasattr(column, "factorize"):
            index, values = column.factorize()  # pandas does it several times sooner, and gives missing cells −1.
            self._values, self._index = [*map(_plain, values), None], index
            return
        kind = getattr(dtype, "kind", "")
        cells = np.asarray(column, f"{kind}8[us]" if kind in ("M", "m") else None)
        if cells.dtype.kind in "Mm":
            cells = (cells - np.zeros((), cells.dtype)) / np.timedelta64(1, "s")
        if cells.dtype.kind == "c":
            raise ValueError(f"Complex data not supported: {where} has dtype {cells.dtype}.")
        if cells.dtype.kind in "biuf":
            self.numbers = cells
        else:
            self._values, self._index = _factorized(cells.tolist(), where)

    def distinct(self) -> tuple[list[Any], NDArray[Any]]:
        if self.numbers is None:
            return self._values, self._index
        values, index = np.unique(self.numbers, return_inverse=True)
        return [_plain(value) for value in values.tolist()], index

    def are_categories(self, exact: bool) -> bool:
        if self.numbers is None:
            wide = any(isinstance(value, int) and abs(value) > 2**53 for value in self._values)
            return self.declared or (exact and wide) or any(isinstance(value, str) for value in self._values)
        whole = self.numbers.dtype.kind in "iu"
        return self.declared or (exact and whole and max(int(self.numbers.max()), -int(self.numbers.min())) > 2**53)

    def are_missing(self) -> bool:
        return bool(np.isnan(self.numbers).all()) if self.numbers is not None else set(self._values) <= {None}

    def coded(self, codes: dict[Any, int]) -> NDArray[Any]:
        values, index = self.distinct()
        return np.array([MISSING if value is None else codes[value] for value in values], np.float64)[index]

    def quantities(self) -> NDArray[Any]:
        if self.numbers is not None:
            return mark_missing(self.numbers.astype(np.float64))
        for i, value in enumerate(self._values):
            if isinstance(value, str):
                row = np.argmax(self._index == i)
                raise ValueError(f"{self.where} should hold numbers, but has the text {value!r} at row {row}.")
        return np.array([MISSING if value is None else value for value in self._values], np.float64)[self._index]


def _factorized(cells: list[Any], where: str) -> tuple[list[Any], NDArray[Any]]:
    try:
        places = {value: i for i, value in enumerate(dict.fromkeys(cells))}
    except TypeError as error:
        raise ValueError(f"{where} has a cell that is neither text nor a number ({error}).") from error
    return [_plain(value) for value in places], np.fromiter(map(places.__getitem__, cells), np.intp, len(cells))


def _columns(table: Any, name: str) -> list[Any]:
    if hasattr(table, "iloc") and table.ndim == 2:
        shape, columns = table.shape, [column for _, column in table.items()]
    elif hasattr(table, "get_columns"):
        shape, columns = table.shape, table.get_columns()
    else:
        cells = to_host(as_rows(table, name)) if not is_table(table) else np.asarray(table, object)
        shape, columns = cells.shape, list(cells.T) if cells.ndim == 2 else []
    as_rows(np.broadcast_to(0.0, shape), name)  # The rules on shape are those of arrays.
    return columns


def _plain(value: Any) -> Any:
    """Return a cell as text or a number, which a model file can hold; or None for None, NaN, NA and NaT."""
    same = value == value
    if value is None or not (same is True or same is np.True_):
        return None
    if isinstance(value, Integral | np.bool_):
        return int(value)
    if isinstance(value, Real | Decimal):
        return float(value)
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _in_order(cells: Iterable[_Cells]) -> list[Category]:
    """Sorted values make the codes independent of the order of the rows."""
    values = {value for part in cells for value in part.distinct()[0]} - {None}
    return sorted(values, key=lambda value: (isinstance(value, str), value))


def _positions(categorical: Any, labels: list[Any]) -> set[int]:
    if isinstance(categorical, str) or not isinstance(categorical, Iterable):
        raise ValueError(f"categorical must be a list of column names or positions; got {categorical!r}.")
    positions = set()
    for column in categorical:
        if isinstance(column, bool | np.bool_) or (column not in labels and column not in range(len(labels))):
            raise ValueError(f"categorical lists {column!r}, which is neither the name nor the position of a column.")
        positions.add(labels.index(column) if column in labels else int(column))
    return positions
