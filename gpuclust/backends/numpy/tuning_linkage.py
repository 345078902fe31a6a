"""The CPU's speed thresholds for linkage and FasterPAM."""

# Linkage on a matrix. The least size of an RNN round also decides how ties are broken, here and on centres.

MATRIX_LINKAGE_WORK_PER_ENTRY = 30  # Updating and searching an entry, in multiply-adds.
MATRIX_LINKAGE_LEAST_ROWS_TO_SHARE = 512  # One core fills and merges a smaller matrix, so it stays in that one's cache.
MATRIX_LINKAGE_CLUSTERS_PER_PAIR = 10  # An RNN round reads every row, and a single merge reads about this many.

# Linkage on centres

CENTER_LINKAGE_MOST_PRUNED_FEATURES = 12  # Up to here, the k-d tree's boxes rule most clusters out.
CENTER_LINKAGE_NARROW_CLUSTERS_PER_PAIR = 16  # Single merges are then cheap, so an RNN round needs many pairs.
CENTER_LINKAGE_WIDE_CLUSTERS_PER_PAIR = 512  # With more features, a single merge reads most of the centres,
CENTER_LINKAGE_WIDE_LEAST_PAIRS = 16  # and rebuilding the tree for a round costs about this many merges.
CENTER_LINKAGE_LEAF_PER_FEATURE = 4  # Boxes rule out less as the features grow, so leaves grow with them,
CENTER_LINKAGE_LARGEST_LEAF = 128  # up to this many clusters.
CENTER_LINKAGE_PAIRS_PER_SEARCH = 48  # A search meets at least about so many clusters, which repays the dot filter.
CENTER_LINKAGE_FEATURES_PER_EXIT_TEST = 32  # Between tests of whether a tile's sums are all too large. Must be even.

# FasterPAM

FASTERPAM_WORK_PER_DISTANCE = 6  # Adding one distance to a swap's sums, in multiply-adds.
