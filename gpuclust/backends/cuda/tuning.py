"""The CUDA backend's speed thresholds. None of them changes a label. The tile shapes are in `pairwise/tiles.py`."""

# Launches

BLOCKS_PER_MULTIPROCESSOR = 12  # Whole waves whether 1, 2, 3, 4 or 6 blocks are resident.
SECONDS_PER_LAUNCH = 0.1  # Short enough for Ctrl-C, and long beside the idle tail of a launch.
MOST_LAUNCH_GROWTH = 8  # From one paced launch to the next, whose rows may be dearer.

# Copies

# CuPy uploads through a pinned copy of the whole array, rounded up to a power of two, which its pool then keeps.
# Pinning is slower than the bus, and takes that memory from the host for good. So larger arrays go in chunks.
COPY_CHUNK_BYTES = 2**25
COPY_MOST_UNPINNED_BYTES = 2**20  # The driver stages so small a download as quickly as we can.
COPY_WORK_PER_BYTE = 4  # In the CPU backend's units. One core copies at a fraction of the bus's rate.
TRANSPOSE_BLOCK_SIDE = 4096  # A square of a matrix that keeps the GPU busy.

# Choosing a loop

WIDE_FEATURES = 64  # Below this, writing the distances takes about as long as summing them directly.
SLIM_COLUMNS = 32  # Up to here a square tile would be mostly empty, and packing the rows would not pay.
DIRECT_DOUBLES_MOST_PAIRS = 2**20  # So few take less time than making the copies, and a quarter of the compiling.
FILTER_ABOVE_FEATURES = 16  # Up to here whole rows fit in registers, and the filter pads them to 32,
FILTER_NARROW_ABOVE_FEATURES = 8  # but above this it still wins
FILTER_NARROW_LEAST_COLUMNS = 128  # if the columns fill its tile.
FILTER_SLIM_COLUMNS = 64  # Up to here its full tile would be half empty.
FILTER_MOST_DOUBTS = 1 / 32  # Of the pairs: a reference sum costs about 32 direct ones.
# The filter leaves a pair in doubt when its squared distance is under about this share of a row's squared norm:
FILTER_RESOLUTION_OF_HALVES = 2.0**-10  # where rounding is 3% of the distance,
FILTER_RESOLUTION_OF_SPLIT = 0.15  # where it exceeds the tolerance of float32 values,
FILTER_RESOLUTION_OF_DOUBLES = 2e-6  # and, for each feature, that of float64 values.

# Nearest rows

# Sharing out the columns takes two sweeps and more launches. By estimate, it pays where one sweep would be long and
# would leave half the multiprocessors idle.
ARGMIN_MANY_COLUMNS = 4096
ARGMIN_FEW_ROWS_PER_MULTIPROCESSOR = 64
ARGMIN_SHARES_PER_MULTIPROCESSOR = 4  # About as many blocks as can be resident.
