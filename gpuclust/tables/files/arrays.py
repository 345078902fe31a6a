"""Arrays in .npy and .npz files. Nothing in them is ever unpickled."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, field
from pathlib import Path
from tokenize import TokenError
from zipfile import BadZipFile

import numpy as np
from numpy.lib.format import open_memmap
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from gpuclust.tables.files.names import by_position, listed
from gpuclust.tables.options import Reading

_DAMAGE = (ValueError, TokenError, BadZipFile, zlib.error, EOFError)  # NumPy lets the others through.


@dataclass
class Matrix:
    label: str
    array: NDArray
    notes: list[str] = field(default_factory=list)
    named = False

    def __post_init__(self) -> None:
        array = self.array
        if array.dtype.kind not in "biuf":
            raise ValueError(
                f"{self.label} holds values of type {array.dtype}. Save real numbers, as with array.astype(float)."
            )
        if array.ndim != 2 or array.size == 0:
            raise ValueError(
                f"{self.label} has shape {array.shape}. Save an array of (rows, features), with one or more of each."
            )
        self.n_rows = len(array)
        self.names = by_position(array.shape[1])

    def locate(self, row: int) -> str:
        return f"row {row}"


def read_array(path: Path, reading: Reading) -> Matrix:
    """Map an .npy file into memory."""
    try:
        array = open_memmap(path, mode="r")
    except _DAMAGE as error:
        raise _damaged(path, error, "save") from error
    return Matrix(str(path), array)


def read_archive(path: Path, reading: Reading) -> Matrix:
    """Read the array that `--array` names, or else the only one that has rows and columns of numbers."""
    try:
        with path.open("rb") as file, NpzFile(file, allow_pickle=False) as archive:
            names = list(archive)
            arrays = {name: _member(archive, name) for name in names if reading.part in (None, name)}
    except _DAMAGE as error:
        raise _damaged(path, error, "savez") from error
    fitting = [name for name, x in arrays.items() if (x.ndim == 2 and x.dtype.kind in "biuf") or len(arrays) == 1]
    if len(fitting) != 1:
        fault = f"no array {reading.part!r}" if reading.part else f"{len(fitting)} arrays of (rows, features)"
        raise ValueError(f"{path} has {fault}. Choose one with --array, from: {listed(names)}.")
    (name,) = fitting
    return Matrix(str(path), arrays[name], [f"Took the array {name!r}."] if len(names) > 1 else [])


def _member(archive: NpzFile, name: str) -> NDArray:
    """Return an array of the archive. One of Python objects, which is never unpickled, comes back empty."""
    try:
        return np.asarray(archive[name])
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        return np.empty(0, object)


def _damaged(path: Path, error: Exception, function: str) -> ValueError:
    return ValueError(
        f"{path} is not a whole {path.suffix.lower()} file of numbers ({str(error).rstrip('.')}). "
        f"Write one with numpy.{function}."
    )
