"""Running a kernel over tiles of distances: which loop suits the job, and launches short enough to interrupt."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpuclust.backends.cuda.pairwise import tiles
from gpuclust.backends.cuda.pairwise.dot_filter import Source
from gpuclust.backends.cuda.runtime.arguments import MetricCodes, Pairs, Rows
from gpuclust.backends.cuda.runtime.launch import MOST_BLOCKS, Device, Kernel, Step
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.metric import Core, Metric

# Terms in one launch: a few tenths of a second at the data-sheet rates of the slowest supported card, the T4.
TERMS_PER_LAUNCH = {"half": 2e12, "float": 2e11, "double": 2e10}
_POWER_COST = 100  # Of one term of `Core.POWER`, in plain terms.
# A float32 sum of d terms can be off by d / 2**24. That must stay under 1e-4 in a value, and small in a margin.
_MOST_FLOAT_FEATURES = {"values": 1536, "decisions": 2**16}
_FEW_COLUMNS = 32
WIDE_FROM = 64  # Features. Below this, writing the distances takes about as long as summing them directly.
MOST_PAIRS_FOR_DIRECT_DOUBLES = 2**20  # So few take less time than making the copies, and a quarter of the compiling.


def is_wide(y: Array) -> bool:
    """Tell whether distances to these columns are worth the tensor cores' copies."""
    return y.shape[1] >= WIDE_FROM and len(y) > _FEW_COLUMNS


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
        source: Source,
        y: Array,
        metric: Metric,
        *,
        values: DTypeLike | None = None,
        repeated: bool = False,
    ) -> Sweep:
        """Choose the fastest of a kernel's loops.

        `values` is the dtype that the estimates must be good for, if they are used as they are and not through a
        margin. `repeated` says that the source will meet other columns, so that packing it pays even for a few.
        """
        device, pairs = source.device, Pairs(source.rows, Rows.of(y), MetricCodes(*metric))
        double_values = values is not None and np.dtype(values) == np.float64
        loops = [*_filters(source, y, metric, values, repeated), *_direct_loops(source, y, metric, values)]
        if device.probed_variant in tiles.TILES:
            loops.insert(0, device.probed_variant)
        for loop in loops:
            if loop not in kernel.variants or not tiles.exists(loop, device.architecture):
                continue
            if not isinstance(tiles.tile(loop, device.architecture), tiles.Filter):
                return cls(device, loop, pairs)
            if copies := source.doubles(y) if double_values else source.halves(y, split=values is not None):
                return cls(device, loop, pairs._replace(packed_x=copies[0], packed_y=copies[1]))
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
            packed = packed._replace(values=packed.values[part], notes=packed.notes[part])
        return self._replace(pairs=self.pairs._replace(x=Rows.of(self.pairs.x.data[part]), packed_x=packed))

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
        device, tile, pairs = self.device, self.tile, self.pairs._replace(upper=upper)
        cost = pairs.y.n * max(pairs.y.features, 8) * (_POWER_COST if pairs.metric.core == Core.POWER else 1)
        budget = terms_per_launch(device, "double" if mostly_doubts else tile.real)
        affordable = int(budget / cost) // tile.rows
        row_tiles = max(1, affordable) if share_columns else device.whole_waves(affordable, tile.resident)
        n, step = pairs.x.n, row_tiles * tile.rows
        if queue is not None:
            pairs = pairs._replace(queue=queue.rows, queue_length=queue.length)

        def part(begin: int, limit: int) -> Step:
            blocks = device.blocks(limit - begin, tile.rows)
            shares = min(device.full_grid // max(blocks, 1), -(-pairs.y.n // tile.columns), most_shares)
            grid, some = (blocks, shares if share_columns else 1, depth), pairs._replace(begin=begin, limit=limit)
            room = tile.shared_bytes + shared
            return device.prepare(kernel, grid, tile.threads, some, *args, variant=self.loop, shared=room)

        def in_parts() -> None:
            end = n if queue is None else int(queue.length.item())
            for begin in range(0, end, step):
                if begin:
                    device.wait()
                part(begin, min(begin + step, end))()

        return part(0, n) if n <= step else in_parts


def _filters(source: Source, y: Array, metric: Metric, values: DTypeLike | None, repeated: bool) -> list[str]:
    """Return the tensor-core loops that would pay for their copies, best first."""
    m, d = y.shape
    if metric.core != Core.SQUARED:
        return []
    if values is not None and np.dtype(values) == np.float64:
        large = len(source.x) * m > MOST_PAIRS_FOR_DIRECT_DOUBLES or source.device.probed_variant is not None
        return ["doubles"] if is_wide(y) and large else []
    if values is not None:
        return ["split"] if is_wide(y) else []
    if (d > 16 and (repeated or m > _FEW_COLUMNS)) or (d > 8 and m >= 128):
        return ["filter_slim", "filter"] if m <= 2 * _FEW_COLUMNS else ["filter"]
    return []


def _direct_loops(source: Source, y: Array, metric: Metric, values: DTypeLike | None) -> list[str]:
    """Return the direct loops that suit, best first."""
    m, d = y.shape
    double_values = values is not None and np.dtype(values) == np.float64
    too_long = d > _MOST_FLOAT_FEATURES["decisions" if values is None else "values"]
    real = "double" if source.x.dtype == np.float64 or double_values or too_long else "float"
    suits = [("narrow4", d <= 4), ("narrow16", d <= 16), ("slim", m <= _FEW_COLUMNS), ("square", True), ("slim", True)]
    shapes = [shape for shape, fits in suits if fits] if metric.core == Core.SQUARED else ["general"]
    return [f"{shape}/{real}" for shape in shapes]
