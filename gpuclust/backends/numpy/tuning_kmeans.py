"""The CPU backend's speed thresholds for sparse k-means. Work is counted in multiply-adds of a tile loop."""

# Sparse rows

CSR_ROW_OVERHEAD = 4  # Starting a row takes as long as this many stored values.
CSR_LENGTH_SAMPLE = 256  # Rows that are enough to estimate the mean length of all.
CSR_WORK_PER_PRODUCT = 8  # A stored value times one centre, in float64 vectors.
CSR_WORK_PER_CENTER_VALUE = 8  # Squaring or scaling the dense centres, in order.
CSR_WORK_PER_TILE_FEATURE = 300  # Transposing one feature of a tile of centres.
CSR_WORK_PER_GATHER = 80  # A stored value fetches its column of one centre, which is seldom in cache.
CSR_WORK_PER_UPDATE = 50  # The same in a mini-batch update, where the centre has just been scaled.
CSR_WORK_PER_MERGE_STEP = 100  # Merging two rows' columns branches unpredictably.
CSR_WORK_PER_TRANSFER = 100  # A stored value changes several digits of two sums.
