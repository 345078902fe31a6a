"""Running a kernel over tiles of distances: which loop suits the job, and launches short enough to interrupt."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpuclust.backends.blocks import blocks
from gpuclust.backends.cuda import tuning
from gpuclust.backends.cuda.pairwise import tiles
from gpuclust.backends.cuda.pairwise.dot_filter import FilterSource
from gpuclust.backends.cuda.runtime.arguments import MetricCodes, Pairs, RowsView
from gpuclust.backends.cuda.runtime.launch import MOST_BLOCKS, Device, Kernel, Step
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.metric import Core, Metric

# Terms in one launch: a few tenths of a second at the data-sheet rates of the slowest supported card, the T4.
TERMS_PER_LAUNCH = {"half": 2e12, "float": 2e11, "double": 2e10}
_POWER_COST = 100  # Of one term of `Core.POWER`, in plain terms.
# A float32 sum of d terms can be off by d / 2**24. That must stay under 1e-4 in a value, and small in a margin.
_MOST_FLOAT_FEATURES_FOR_VALUES = 1536
_MOST_FLOAT_FEATURES_FOR_DECISIONS = 2**16


def is_wide(y: Array) -> bool:
    """Tell whether distances to these columns are worth the tensor cores' copies."""
    return y.shape[1] >= tuning.WIDE_FEATURES and len(y) > tuning.SLIM_COLUMNS


def terms_per_launch(device: Device, real: str) -> float:
    return TERMS_PER_LAUNCH["float" if real == "double" and device.fast_doubles else real]


class Queue(NamedTuple):
    """Rows that one kernel lists for another. The host need not know how many."""

    rows: Array
    length: Array

    @classmethod
    def empty(cls, device: Device, capacity: int) -> Queue:
        return cls(device.xp.empty(capacity, np.int32), device.xp.zeros(1, np.int32))


class Sweep(NamedTuple):
    """Rows and columns, made ready for one loop."""

    device: Device
    loop: str
    pairs: Pairs

    @classmethod
    def plan(
        cls,
        kernel: Kernel,
        source: FilterSource,
        y: Array,
        metric: Metric,
        *,
        values: DTypeLike | None = None,
        repeated: bool = False,
    ) -> Sweep:
        """Choose the fastest of a kernel's loops.

        `values` is the dtype that the estimates must be good for, if they are used as they are and not through a
        margin. `repeated` says that other sweeps of the source will follow, so packing it pays even for few columns.
        """
        device = source.device
        pairs = Pairs(source.rows, RowsView.of(y), MetricCodes(*metric))
        loops = [*_filters(source, y, metric, values, repeated), *_direct_loops(source, y, metric, values)]
        if device.probed_variant in tiles.TILES:
            loops.insert(0, device.probed_variant)
        for loop in loops:
            if loop not in kernel.variants or not tiles.exists(loop, device.architecture):
                continue
            if not isinstance(tiles.tile(loop, device.architecture), tiles.Filter):
                return cls(device, loop, pairs)
            copies = source.doubles(y) if _is_float64(values) else source.halves(y, split=values is not None)
            if copies is not None:
                packed_x, packed_y = copies
                return cls(device, loop, pairs._replace(packed_x=packed_x, packed_y=packed_y))
        raise ValueError(f"{kernel.name} is compiled for none of {loops}.")

    @property
    def tile(self) -> tiles.Tile:
        return tiles.tile(self.loop, self.device.architecture)

    @property
    def filters(self) -> bool:
        return isinstance(self.tile, tiles.Filter)

    def of_rows(self, part: slice) -> Sweep:
        """Return the sweep of some rows, which are then numbered from zero."""
        packed = self.pairs.packed_x
        if self.filters:
            packed = packed._replace(values=packed.values[part], stats=packed.stats[part])
        return self._replace(pairs=self.pairs._replace(x=RowsView.of(self.pairs.x.data[part]), packed_x=packed))

    def run(self, kernel: Kernel, *args: Any, **options: Any) -> None:
        self.prepare(kernel, *args, **options)()

    def prepare(
        self,
        kernel: Kernel,
        *args: Any,
        queue: Queue | None = None,
        upper: bool = False,
        share_columns: bool = False,
        most_shares: int = MOST_BLOCKS[1],
        mostly_doubts: bool = False,
        shared: int = 0,
        depth: int = 1,
    ) -> Step:
        """Return a step that launches `kernel(pairs, *args)` over the rows in `queue`, or over all.

        `upper` skips the tiles below the diagonal. `share_columns` lets up to `most_shares` blocks take the same rows
        when there are too few to fill the GPU; each then finishes them. `mostly_doubts` budgets for reference sums.
        `shared` is the dynamic shared memory that the kernel needs after the loop's own. `depth` is the grid's third
        side, for a kernel that shares out the columns in its own way.
        """
        device = self.device
        tile = self.tile
        pairs = self.pairs._replace(upper=upper)
        if queue is not None:
            pairs = pairs._replace(queue=queue.rows, queue_length=queue.length)

        def prepare_launch(rows: slice) -> Step:
            row_blocks = device.blocks(rows.stop - rows.start, tile.rows)
            shares = 1
            if share_columns:
                shares = min(device.full_grid // max(row_blocks, 1), math.ceil(pairs.y.n / tile.columns), most_shares)
            grid = row_blocks, shares, depth
            some = pairs._replace(begin=rows.start, limit=rows.stop)
            room = tile.shared_bytes + shared
            return device.prepare(kernel, grid, tile.threads, some, *args, variant=self.loop, shared=room)

        def launch_in_turn() -> None:
            n = pairs.x.n if queue is None else int(queue.length.item())
            for rows in blocks(n, most_rows):
                if rows.start:
                    device.wait()
                prepare_launch(rows)()

        most_rows = self._rows_per_launch(share_columns, mostly_doubts)
        return prepare_launch(slice(0, pairs.x.n)) if pairs.x.n <= most_rows else launch_in_turn

    def _rows_per_launch(self, share_columns: bool, mostly_doubts: bool) -> int:
        tile = self.tile
        y = self.pairs.y
        terms_per_row = y.n * max(y.features, 8) * (_POWER_COST if self.pairs.metric.core == Core.POWER else 1)
        budget = terms_per_launch(self.device, "double" if mostly_doubts else tile.real)
        affordable = int(budget / terms_per_row) // tile.rows
        row_tiles = max(1, affordable) if share_columns else self.device.whole_waves(affordable, tile.resident)
        return row_tiles * tile.rows


def _is_float64(values: DTypeLike | None) -> bool:
    return values is not None and np.dtype(values) == np.float64


def _filters(source: FilterSource, y: Array, metric: Metric, values: DTypeLike | None, repeated: bool) -> list[str]:
    """Return the tensor-core loops that would pay for their copies, best first."""
    m, d = y.shape
    if metric.core != Core.SQUARED:
        return []
    if _is_float64(values):
        large = len(source.x) * m > tuning.DIRECT_DOUBLES_MOST_PAIRS or source.device.probed_variant is not None
        return ["doubles"] if is_wide(y) and large else []
    if values is not None:
        return ["split"] if is_wide(y) else []
    if d > tuning.FILTER_ABOVE_FEATURES:
        pays = repeated or m > tuning.SLIM_COLUMNS
    else:
        pays = d > tuning.FILTER_NARROW_ABOVE_FEATURES and m >= tuning.FILTER_NARROW_LEAST_COLUMNS
    if not pays:
        return []
    return ["filter_slim", "filter"] if m <= tuning.FILTER_SLIM_COLUMNS else ["filter"]


def _direct_loops(source: FilterSource, y: Array, metric: Metric, values: DTypeLike | None) -> list[str]:
    """Return the direct loops that suit, best first."""
    m, d = y.shape
    too_long = d > (_MOST_FLOAT_FEATURES_FOR_DECISIONS if values is None else _MOST_FLOAT_FEATURES_FOR_VALUES)
    real = "double" if source.x.dtype == np.float64 or _is_float64(values) or too_long else "float"
    if metric.core != Core.SQUARED:
        return [f"general/{real}"]
    shapes = [f"narrow{features}" for features in (4, 16) if d <= features]
    shapes += ["slim", "square"] if m <= tuning.SLIM_COLUMNS else ["square", "slim"]
    return [f"{shape}/{real}" for shape in shapes]
