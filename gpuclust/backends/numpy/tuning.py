"""The CPU backend's speed thresholds. None of them changes a label.

Work is counted in multiply-adds of a tile loop, of which a core does some 3e10 a second.
"""

# Threads

LEAST_WORK_PER_WORKER = 3e5  # Ten microseconds: a watching worker joins a job in a few.
LEAST_WORK_PER_RANGE = 8 * LEAST_WORK_PER_WORKER  # Each range has a fixed cost,
MOST_RANGES_PER_WORKER = 6  # and more than these even out the load no further.
LEAST_WORK_TO_PRELOAD = 100 * LEAST_WORK_PER_WORKER  # Loading a kernel outlasts the workers' watch. Here that shows.
LEAST_WORK_PER_TASK = 3e6  # A smaller Python task is done before another thread has woken.
LEAST_WORK_PER_EXTRA_TASK = 30 * LEAST_WORK_PER_TASK  # Each passes the GIL on, so only long ones even out the load,
MOST_TASKS_PER_THREAD = 4  # and these are enough for that.

# BLAS

BLAS_TINY_SIDE = 32  # BLAS starts no threads to factor so small a matrix, which takes less time than limiting them.
BLAS_SMALL_SIDE = 400  # Up to here its threads gain nothing, and then spin on the cores that ours need.

# Memory

BYTES_ALWAYS_SPARED = 2**25  # Asking how much is free would cost more than so little can save.
COPY_BLOCK_VALUES = 2**17  # A block that is converted or transposed stays in cache,
COPY_BLOCK_LEAST_ROWS = 32  # and reads whole cache lines of a column.
TRANSPOSE_BLOCK_SIDE = 256  # A square of a matrix and its mirror image stay in cache together.

# The loop over pairs

PANEL_BYTES = 2**17  # A quarter of a small L2 cache.
POWER_TERM_WORK = 90  # A logarithm and an exponential.
GOWER_TERM_WORK = 6  # Two tests for an empty cell, and a second pass.
FILTER_LEAST_ROW_BYTES = 56  # Narrower rows spend more on the filter's bounds than its products save.
FILTER_LEAST_OTHERS = 48  # With fewer, rewriting a row costs more than the filter saves.

# Nearest rows

ARGMIN_BLOCK_ROWS = 2**13  # In one search: its results stay in cache.
ARGMIN_FEW_ROWS = 1024  # Fewer cannot keep the threads busy, so those share out the blocks of `y`.
ARGMIN_OPERAND_VALUES = 2**20  # For each worker: rows rewritten for the filter are still in cache for the search,
ARGMIN_OPERAND_LEAST_ROWS = 256  # and are enough to outweigh a call.
ARGMIN_RECHECK_COST = 4  # Of one candidate, in pairs of the direct loop, which takes the rows that have many.

# Distances that are returned. These choose the loop, and so can change last digits.

VALUES_LEAST_ROWS = 128  # On each side. With fewer, looking for a quicker loop costs more than it saves.
VALUES_LEAST_ROWS_TO_NARROW = 32  # Float64 rows that become float32 gain twice as much.
VALUES_LEAST_FEATURES = 16  # Below this, writing a distance takes as long as summing it directly.
VALUES_MOST_REFINED = 0.03  # The share of pairs that can be summed again before the filter stops paying,
VALUES_MOST_REFINED_IF_NARROWED = 0.06  # and the same where the direct loop would run in float64.

STORE_PAIR_WORK = 20  # Finishing a distance, and writing it.
STORE_ROWS_AT_ONCE = 16  # Rows of the result that are written side by side, as the write buffers allow.
STORE_DIAGONAL_COLUMNS = 64  # A narrower block along the diagonal wastes fewer pairs, but fills fewer tiles.
STORE_FEW_ROWS = 256  # Fewer would not repay each thread's packing of all the columns, so threads share those.
STORE_TRIANGLE_BLOCKS = 16  # Blocks of rows shorten down a triangle, so threads need several to finish together,
STORE_TRIANGLE_LEAST_ROWS = 64  # each with enough rows to repay packing the columns.
STORE_INTEGER_VALUES = 2**18  # Integer rows become float64 a block at a time, which stays in cache.
MIRROR_LEAST_FEATURES = 48  # A cheaper distance is quicker to work out again than to fetch from across the diagonal.
MIRROR_BLOCK_ROWS = 256  # Their cache lines stay in cache while the columns pass.
