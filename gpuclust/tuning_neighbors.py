"""Speed thresholds of the algorithms."""

# The index

INDEX_BLOCK_VALUES = 2**21  # Rows are hashed and compared in blocks of this many values, which keeps temporaries small.
INDEX_FEWEST_FEATURES_TO_OVERWRITE = 32  # Narrower rows are copied sooner, and their copy is small beside a search.
INDEX_WORK_PER_ROW = 1e4  # Sorting a row into a tree and traversing that, in multiply-adds, as timed on a CPU.
INDEX_ROWS_COMPARED = 250  # A query is compared with about this many rows, doubled for each feature.
INDEX_COPIES_TO_MERGE = 16  # Merging equal rows pays once the average row has about this many copies,
INDEX_FEWEST_ROWS_TO_MERGE = 512  # and only among more rows than these.

# The spanning tree

BORUVKA_LIST_LENGTH = 5  # Neighbours listed, plus one for each feature: searches grow dearer with the features.
BORUVKA_MOST_LIST_LENGTH = 16  # Longer lists cost more than the searches that they save.
