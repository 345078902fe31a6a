"""Speed thresholds of the code above the backends. Each backend has a `tuning.py` of its own.

Work is counted in multiply-adds. It is what `backend="auto"` chooses by.
"""

# Searches

SPARSE_SEARCH_FEWEST_COLUMNS = 256  # Narrower rows are searched sooner if they are made dense,
SPARSE_SEARCH_MOST_FILLED = 1 / 32  # and so are fuller ones.

# Hierarchies and medoids, as timed on a CPU

CENTROID_MERGE_SEARCHES = 3  # Merging centres takes as long as this many searches of all the rows.
LANCE_WILLIAMS_WORK = 400  # Of one entry of the matrix, over all its updates.
GIVEN_DISTANCE_WORK = 30  # Of reading one given distance in each pass.
CENTROID_MERGE_MOST_CPU_FEATURES = 8  # Up to here, a CPU's k-d tree makes a merge sooner than a GPU can be asked to.
BISECTING_USUAL_PASSES = 40  # Over the rows, at each level of the tree.
MEDOIDS_USUAL_PASSES = 3  # Over all the pairs, until no swap helps.

# Silhouettes

SILHOUETTE_CLUSTERS_AT_ONCE = 32  # In one product with a given matrix. More clusters take only their own columns.
ELBOW_CLUSTERS_AT_ONCE = 256  # Of several fits, in one product with the sample's stored distances.
ELBOW_DISTANCE_WORK = 16  # Of a distance, besides its features. Fits of more clusters than that work them out again.
