"""Speed thresholds of the code above the backends. Each backend has a `tuning.py` of its own.

Work is counted in multiply-adds, and is what `backend="auto"` chooses by.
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

# Block Lanczos

LANCZOS_VECTORS_PER_PASS = 8  # A pass over a matrix costs about the same for one vector as for these.
LANCZOS_LEAST_SIZE = 48  # Some twenty products with a stored matrix beat decomposing it only from this many rows,
LANCZOS_SIZE_PER_VECTOR = 18  # and this many more for each vector of the block.
LANCZOS_LEAST_BASIS = 80  # Vectors. A smaller basis would restart too often.
LANCZOS_MOST_STEPS_UNCHECKED = 3  # Checking convergence costs as much as a product with a small matrix.

# PCA

PCA_FLOAT64_FEATURES = 32  # Up to this many, float64 products take little longer than float32 ones.
PCA_EXPECTED_PASSES = 5  # Over the rows, by Lanczos. Rows of low rank take 3, and rows with no structure about 36.
PCA_CENTERING_WORK = 32  # In each pass, centring a value costs as much as this many multiply-adds.
KERNEL_PCA_SMALL_ROWS = 1000  # Asking how much memory is free takes longer than a fit of these.

# Streaming

STREAM_CHUNK_BYTES = 2**27  # Milliseconds on the bus, beside which a step's launches cost little.

# The work that k-means declares, from which "auto" picks a backend

KMEANS_USUAL_ITERATIONS = 20  # Most fits converge in about this many.
KMEANS_WORK_PER_ROW = 800  # Keeping a row's bounds in one iteration, as timed on a CPU.
KMEANS_WORK_PER_VALUE = 50  # Keeping the sums, likewise.
PLUSPLUS_USUAL_TRIALS = 4  # Each seed is the best of 2 + ln k candidates, and each candidate meets every row.
ELBOW_USUAL_ITERATIONS = 10  # A rough fit starts from the one before, and stops early.

# DIANA

DIANA_FEWEST_ROWS = 16  # Distances from fewer rows at once take no less time.
DIANA_MOST_CANDIDATES = 256  # Further down the ranking, too few of the rows fetched do leave next.

# Soft memberships

FUZZY_USUAL_ITERATIONS = 30  # What a fit is expected to take, when its backend is chosen.
MIXTURE_USUAL_ITERATIONS = 10  # Likewise.
MIXTURE_WHITEN_FROM_FEATURES = 8  # With fewer, a triangular factor costs a component no more than a diagonal does.

# Linkage. These choose between paths that break ties differently, so none may depend on the machine or its memory.

LINKAGE_MOST_CLUSTERS_WITHOUT_ROUNDS = 400  # So few are merged one by one sooner than RNN rounds can be set up.
LINKAGE_MATRIX_BASE_ROWS = 1024  # Up to about here, a matrix is quicker than centres even for narrow rows,
LINKAGE_MATRIX_EXTRA_ROWS_PER_FEATURE = 16  # and each feature slows a search among centres by this many rows' worth.
LINKAGE_MATRIX_MOST_ROWS_PER_FEATURE = 128  # With very few features, a k-d tree over the centres catches up sooner.
LINKAGE_MOST_FEATURES_TO_REARRANGE = 64  # With more, a fresh k-d order of the centres gains too little on the first.

# K-medoids

PAM_LEAST_FEATURES_TO_STORE = 64  # From here, storing a distance is quicker than working it out in each pass.
