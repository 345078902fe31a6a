"""Speed thresholds of k-means and of linear algebra on the CPU. Work is counted in multiply-adds of a tile loop."""

# Hamerly's algorithm

HAMERLY_WORK_PER_ROW = 40  # Every row's bounds are loosened, whether or not the row is then read.
HAMERLY_WORK_PER_PAIR = 8  # Keeping the two nearest centres costs as much as this many more features.
HAMERLY_ROW_AS_CENTERS = 16  # Fetching and transposing a row costs as much as this many more centres.
HAMERLY_ROWS_PER_RANGE = 2**15  # The queues for these stay in cache,
HAMERLY_ROWS_PER_CENTER = 128  # but with many centres a range needs more, to fill tiles cluster by cluster.
ACTIVE_CENTERS_MOST_WORK = 0.75  # As a share of a full search, which the rows that are left unsure then need too.

# Neighbours among the centres

CENTER_NEIGHBORS_MOST = 512  # Longer lists would take k² memory.
CENTER_NEIGHBORS_MOST_SHARE = (
    0.7  # Of all the centres. Beyond it, sorting the rows by cluster costs more than it saves.
)
CENTER_NEIGHBORS_LEAST_WORK = 1e6  # n k d. A smaller iteration is over before the neighbours are found.
CENTER_NEIGHBORS_LEAST_SEARCH = 200  # Work for one row. A shorter search costs less than sorting the row by cluster.
CENTER_NEIGHBORS_WORK_PER_PAIR = 4  # What a centre adds to that search, beside its features.
CENTER_NEIGHBORS_LONGEST_WAIT = 7  # Iterations between tries that find nothing. Clusters come apart as they converge.

# Rewriting the rows for the dot-product filter in k-means

KMEANS_FILTER_SETUP_WORK = 3e6  # Choosing an origin, and making the scratch space.
KMEANS_FILTER_WORK_PER_ROW = 400  # Taking a row's length,
KMEANS_FILTER_WORK_PER_VALUE = 12  # and writing its values to fresh memory.
KMEANS_FILTER_WORK_PER_ITERATION = 5e5  # The centres are rewritten each time.
KMEANS_FILTER_WORK_PER_PAIR = 4  # The filter bounds the error of each pair.
KMEANS_FILTER_ROW_AS_CENTERS = 12  # Fetching a row gets cheaper too, and counts as this many centres.

# k-means++

PLUSPLUS_MANY_CANDIDATES = 4  # Callers try 2 + ln k candidates, so from here on enough steps follow to repay a copy.
PLUSPLUS_FILTER_ROW_BYTES = 128  # Narrower rows gain too little from the filter,
PLUSPLUS_FILTER_ROWS = 512  # and fewer do not repay setting it up.
PLUSPLUS_WIDE_FEATURES = 12  # Rows this wide are transposed in the time that memory takes to deliver them,
PLUSPLUS_CACHE_BYTES = 2**25  # once they outgrow the cache. Keeping their tiles then pays back slowly.

# Fixed-point sums

FIXED_SUMS_PRIVATE_BYTES = 2**21  # Up to this size in all, each worker adds into sums of its own, which stay in cache.
FIXED_SUMS_SCALAR_TAIL = 2  # More leftover columns than these are quicker as one padded vector.

# Linear algebra

BLAS_LEAST_THREADED_WORK = 2**16  # BLAS starts no threads for less, and the product is quicker than limiting them.
CENTERING_NARROW_FEATURES = 256  # Narrower rows are centred several at a time, to fill the vectors.
EIGH_SUBSET_LEAST_ROWS = 64  # A smaller matrix is decomposed in full sooner than SciPy is called.
EIGH_SUBSET_ROWS_PER_PAIR = 6  # For more eigenpairs than that allows, divide and conquer finds them all in less time.
KERNEL_MATRIX_BLOCKS_AT_ONCE = 128  # Their products wait to be added in order. These keep all the threads busy.
