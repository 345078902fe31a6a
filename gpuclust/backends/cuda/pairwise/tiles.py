"""The loops of `kernels/core/loops.cuh`, and the one table of their tile shapes.

The shapes come from the roofline and the compiler's register report. None has been timed.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Narrow:
    """Whole rows of up to `features` values in registers, `my_rows` to a thread."""

    real: str
    features: int
    my_rows: int
    threads = 128
    columns = 4
    shared_bytes = 0

    @property
    def resident(self) -> int:
        """How many blocks a multiprocessor runs at once, as their registers allow."""
        return 6 if self.features <= 4 else 3

    @property
    def rows(self) -> int:
        return self.threads * self.my_rows

    def __str__(self) -> str:
        return f"Narrow<{self.real}, {self.features}, {self.my_rows}>"


@dataclass(frozen=True)
class Direct:
    """`my_rows` × `my_columns` sums to a thread, with `lanes` threads across the tile."""

    real: str
    squared: bool
    lanes: int
    my_rows: int
    my_columns: int
    threads = 128
    shared_bytes = 0

    @property
    def resident(self) -> int:
        return 3 if self.squared and self.my_rows * self.my_columns < 64 else 2

    @property
    def rows(self) -> int:
        return self.threads // self.lanes * self.my_rows

    @property
    def columns(self) -> int:
        return self.lanes * self.my_columns

    def __str__(self) -> str:
        return f"Direct<{self.real}, {str(self.squared).lower()}, {self.lanes}, {self.my_rows}, {self.my_columns}>"


@dataclass(frozen=True)
class Filter:
    """32 rows to a warp, against `columns`, through a ring of `stages`."""

    precision: str  # As `core/precisions.cuh` names it.
    warps: int
    columns: int
    stages: int

    @property
    def real(self) -> str:
        return "double" if self.precision == "Doubles" else "half"

    @property
    def rows(self) -> int:
        return 32 * self.warps

    threads = rows

    @property
    def resident(self) -> int:
        return 4 if self.columns <= 32 else 2

    @property
    def shared_bytes(self) -> int:
        return self.stages * (64 * (self.rows + self.columns) + 16 * self.columns)  # Segments, and columns' stats.

    def __str__(self) -> str:
        return f"Filter<{self.precision}, {self.warps}, {self.columns}, {self.stages}>"


Tile: TypeAlias = Narrow | Direct | Filter


# Two blocks of four stages need the 164 KiB or more of a data-centre chip. Others have 100, and Turing has 64.
_DEEP = Filter("Halves", 4, 128, stages=4)
_SHALLOW = Filter("Halves", 4, 128, stages=2)

# For each loop, its shape from each architecture on.
TILES: dict[str, dict[int, Tile]] = {
    "narrow4/float": {75: Narrow("float", 4, 3)},
    "narrow4/double": {75: Narrow("double", 4, 2)},
    "narrow16/float": {75: Narrow("float", 16, 4)},
    "narrow16/double": {75: Narrow("double", 16, 2)},
    "slim/float": {75: Direct("float", True, 4, 4, 4)},
    "slim/double": {75: Direct("double", True, 4, 2, 4)},
    "square/float": {75: Direct("float", True, 16, 8, 8)},
    "square/double": {75: Direct("double", True, 16, 4, 4)},
    "general/float": {75: Direct("float", False, 16, 8, 4)},
    "general/double": {75: Direct("double", False, 16, 4, 2)},
    "filter_slim": {75: Filter("Halves", 4, 32, 3)},
    "filter": {75: _SHALLOW, 80: _DEEP, 86: _SHALLOW, 90: _DEEP, 120: _SHALLOW},
    "split": {
        75: Filter("SplitHalves", 4, 32, 2),
        80: Filter("SplitHalves", 4, 64, 3),
        120: Filter("SplitHalves", 4, 32, 3),  # With more columns, its registers spill.
    },
    "doubles": {80: Filter("Doubles", 4, 64, 3)},
}

# Other shapes that are worth timing, for `bench`.
ALTERNATIVES: dict[str, list[Tile]] = {
    "narrow4/float": [Narrow("float", 4, 2), Narrow("float", 4, 4)],
    "narrow16/float": [Narrow("float", 16, 2)],
    "square/float": [Direct("float", True, 16, 8, 4), Direct("float", True, 8, 4, 8)],
    "filter_slim": [Filter("Halves", 4, 32, 4), Filter("Halves", 2, 32, 3)],
    "filter": [Filter("Halves", 4, 64, 3), Filter("Halves", 4, 128, 3), Filter("Halves", 8, 128, 4)],
    "split": [Filter("SplitHalves", 4, 64, 4), Filter("SplitHalves", 8, 64, 3)],
    "doubles": [Filter("Doubles", 4, 32, 4), Filter("Doubles", 8, 64, 4)],
}

# The loops by what they serve. A kernel lists the groups that it is compiled for.
NARROW = ("narrow4/float", "narrow4/double", "narrow16/float", "narrow16/double")  # Squared, up to 16 features.
SLIM = ("slim/float", "slim/double")  # Squared, few columns.
SQUARE = ("square/float", "square/double")  # Squared, many columns.
GENERAL = ("general/float", "general/double")  # Every other core.
FILTER = ("filter",)  # Squared, many features, for decisions.
FILTER_SLIM = ("filter_slim",)  # The same with few columns.
SPLIT = ("split",)  # Squared, many features, for float32 values.
DOUBLES = ("doubles",)  # The same for float64 values.


def exists(loop: str, architecture: int) -> bool:
    return min(TILES[loop]) <= architecture


def tile(loop: str, architecture: int) -> Tile:
    shapes = TILES[loop]
    return shapes[max(oldest for oldest in shapes if oldest <= architecture)]


@contextmanager
def override(loop: str, shape: Tile) -> Iterator[None]:
    """Run a loop with another shape, in every thread and on every device. For tuning."""
    usual = TILES[loop]
    TILES[loop] = {0: shape}
    try:
        yield
    finally:
        TILES[loop] = usual
