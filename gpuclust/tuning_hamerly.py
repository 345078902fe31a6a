"""Speed thresholds of the eigensolvers and of PCA."""

# Block Lanczos

LANCZOS_VECTORS_PER_PASS = 8  # A pass over a matrix costs about the same for one vector as for these.
LANCZOS_LEAST_SIZE = 48  # Some twenty products with a stored matrix beat decomposing it only from this many rows,
LANCZOS_SIZE_PER_VECTOR = 18  # and this many more for each vector of the block.
LANCZOS_LEAST_BASIS = 80  # Vectors. A smaller basis would restart too often.
LANCZOS_MOST_STEPS_UNCHECKED = 3  # Checking convergence costs as much as a product with a small matrix.

# PCA

PCA_FLOAT64_FEATURES = 32  # Up to this many, float64 products take little longer than float32 ones.
PCA_EXPECTED_PASSES = 8  # Over the rows, by Lanczos. Rows of low rank take 3, and rows with no structure about 36.
PCA_CENTERING_WORK = 32  # In each pass, centring a value costs as much as this many multiply-adds.
KERNEL_PCA_SMALL_ROWS = 1000  # Asking how much memory is free takes longer than a fit of these.
