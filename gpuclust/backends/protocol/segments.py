"""The rows of many independent problems, in one list."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuclust.backends.protocol import Array


class Segments(NamedTuple):
    """Problem b has the rows `members[offsets[b] : offsets[b + 1]]`. No segment is empty or lists a row twice."""

    members: Array  # Int32, on the backend.
    offsets: Array  # On the host.

    @property
    def n_problems(self) -> int:
        return len(self.offsets) - 1

    @property
    def sizes(self) -> Array:
        return self.offsets[1:] - self.offsets[:-1]

    def blocks(self, size: int) -> SegmentBlocks:
        """Cut each segment into blocks of `size` members, of which only its last can be shorter.

        Blocks even out the load among long and short segments. A segment's cuts do not depend on the others.
        """
        counts = (self.sizes + size - 1) // size
        first_blocks = counts.cumsum() - counts
        problems = np.arange(self.n_problems).repeat(counts)
        starts = self.offsets[problems] + (np.arange(len(problems)) - first_blocks[problems]) * size
        stops = np.minimum(starts + size, self.offsets[problems + 1])
        return SegmentBlocks(problems, starts, stops, first_blocks)


class SegmentBlocks(NamedTuple):
    """Block i is `members[starts[i] : stops[i]]`, and belongs to `problems[i]`. These are host arrays."""

    problems: Array
    starts: Array
    stops: Array
    first_blocks: Array  # Of each problem.

    def of(self, chosen: Array) -> Array:
        """Return the numbers of the blocks whose problems a mask has chosen."""
        return chosen[self.problems].nonzero()[0]

    def totals(self, by_block: Array) -> Array:
        """Add up the blocks' results for each problem."""
        return np.add.reduceat(by_block, self.first_blocks)
