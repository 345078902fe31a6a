"""The CUDA backend's speed thresholds."""

# The index

INDEX_FILTER_FEATURES = 13  # From here, boxes rule out too little to make up for the tensor cores.
INDEX_SAMPLE_DIVISOR = 32  # A first pass over one row in so many costs little, and spares the full pass much.
TRAVERSAL_ROWS_COMPARED = 256  # By a query, doubled for each feature. The guess only sizes the first launch.
TRAVERSAL_RESIDENT_BLOCKS = 4  # On a multiprocessor, for the variants that have the fewest.
COMPONENTS_STAGE_GROWTH = 32  # Each stage joins blocks of rows this many times longer, so that there are few stages.
KNN_SHARES_PER_NEIGHBOR = 3  # With fewer, near rows often fall in one share, which loosens the bound on the k-th.
KNN_MOST_SHARES = 2**12  # Each adds a column to be sorted.
KNN_BOUND_DIVISOR = 4  # The bound is taken from one column in so many.
