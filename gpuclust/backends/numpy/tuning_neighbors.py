"""The CPU backend's speed thresholds."""

# The k-d tree

KDTREE_MOST_LEAF_SIZE = 64  # Testing a box costs as much as several rows, so leaves grow with the features, up to here.
KDTREE_BOXLESS_LEAF_SIZE = 256  # Without boxes, leaves only let a search skip rows that it has finished with.
KDTREE_SAMPLED_LEAVES = 10  # Enough to tell whether boxes prune.
KDTREE_LEAST_PRUNED = 0.4  # The share of leaves that boxes must rule out, to pay for their tests beside the filter.
KDTREE_NARROW_FEATURES = 24  # With fewer, a tile opens many more leaves than the single rows of that sample would,
KDTREE_LEAST_PRUNED_IF_NARROW = 0.62  # so boxes must rule out more.

# Searches

INDEX_MOST_FILTER_ERROR = 0.01  # As a share of the sum between near rows. More would leave too many pairs to recheck,
INDEX_LEAST_FILTERED_SHARE = 0.8  # so this share of a sample must stay under it.
TRAVERSAL_WORK_PER_PAIR = 20  # What a reduction adds to the cost of the columns.
TRAVERSAL_ROWS_COMPARED = 64  # Beyond those kept, doubled for each feature. The guess only sets the number of workers.
TRAVERSAL_RANGES_PER_WORKER = 16  # Rows differ widely in cost, so a batch is cut finely.
RADIUS_SYMMETRIC_FEATURES = 24  # From here boxes prune little, so comparing each pair once halves the work.
RADIUS_WINDOW_DIVISOR = 64  # A first look for enough neighbours goes n / this many positions each way.
KNN_LOG_LENGTH = 4096  # Few tiles log more rows than this, so most recheck only once.
KNN_BIN_DEPTH = 24  # Inserting into a longer sorted list costs more than a looser ceiling does.
KNN_SPARE_CANDIDATES = 16  # A scan gathers twice k and these before it selects, so that a small k selects seldom.
TOPK_MOST_RANKED = 48  # Up to here, comparing all pairs is quicker than partitioning.
SCAN_WORK_PER_ENTRY = 40  # Reading an entry of a matrix from memory, and testing it.
