"""The CUDA backend's speed thresholds for the soft primitives."""

# Soft memberships

FUZZY_MANY_CENTERS = 65  # From here, wide rows fill a square tile, or repay two matrix products.
# By itemsize. From here, by estimate, matrix products outweigh moving the rows' quadratic features.
EM_MANY_COMPONENTS = {4: 128, 8: 64}
SOFT_BLOCKS_PER_MULTIPROCESSOR = 4  # Every block has sums of its own, to be cleared and added up.
SOFT_ORIGIN_PIVOTS = 15  # Their median is quick to find, and an outlier does not drag it off.
