"""The GPU's speed thresholds for linkage and FasterPAM."""

# Linkage. The least size of an RNN round is an estimate. It also decides how ties are broken.

MATRIX_LINKAGE_LEAST_PAIRS = 8  # An RNN round's launches take as long as this many single merges,
MATRIX_LINKAGE_ENTRIES_PER_PAIR = 2e6  # and it streams this many entries in the time of one more.
CENTER_LINKAGE_LEAST_PAIRS = 16  # On centres, a round's launches take as long as this many single merges,
CENTER_LINKAGE_CLUSTERS_PER_PAIR = 4000  # and it sorts this many clusters in the time of one more.
GENERIC_LINKAGE_MOST_VALUES_FOR_ONE_BLOCK = 2**16  # One block reads so many in the time of a hand-over between blocks.
GENERIC_LINKAGE_VALUES_PER_THREAD = 4  # In one step. Fewer would not outweigh the block's reductions.
GENERIC_LINKAGE_BLOCKS_PER_MULTIPROCESSOR = 4  # Each block adds to the hand-over at the end of every step.

# FasterPAM

FASTERPAM_WINDOW = 128  # Candidates that are evaluated together: enough blocks for the GPU, and few wasted by a swap.
FASTERPAM_ITERATIONS_PER_WAIT = 16  # Enough queued launches to hide the host's look at the progress.
FASTERPAM_ROWS_PER_BLOCK = 8192  # Enough to outweigh clearing a block's bins.
