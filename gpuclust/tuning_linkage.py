"""Speed thresholds of linkage and k-medoids."""

# Linkage. These choose between paths that break ties differently, so none may depend on the machine or its memory.

LINKAGE_MOST_CLUSTERS_WITHOUT_ROUNDS = 400  # So few are merged one by one sooner than RNN rounds can be set up.
LINKAGE_MATRIX_BASE_ROWS = 1024  # Up to about here, a matrix is quicker than centres even for narrow rows,
LINKAGE_MATRIX_EXTRA_ROWS_PER_FEATURE = 16  # and each feature slows a search among centres by this many rows' worth.
LINKAGE_MATRIX_MOST_ROWS_PER_FEATURE = 128  # With very few features, a k-d tree over the centres catches up sooner.
LINKAGE_MOST_FEATURES_TO_REARRANGE = 64  # With more, a fresh k-d order of the centres gains too little on the first.

# K-medoids

PAM_LEAST_FEATURES_TO_STORE = 64  # From here, storing a distance is quicker than working it out in each pass.
