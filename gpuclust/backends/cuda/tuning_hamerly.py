"""Speed thresholds of k-means and of linear algebra on the GPU."""

# k-means++

PLUSPLUS_FILTER_VALUES = 2**25  # By estimate, from here on the half of a pass that is saved outlasts three launches.
PLUSPLUS_MANY_CANDIDATES = 4  # Callers try 2 + ln k candidates, so from here on enough steps follow to repay a copy.

# Linear algebra

LINALG_BLOCK_VALUES = 2**25  # Of a block of centred rows or of a kernel matrix: enough to hide the launches.
GAUSSIAN_MATMUL_MOST_PASSES = 4  # Each fused pass works the matrix out again. For more, it is quicker to store it.
GAUSSIAN_MATMUL_LEAST_COLUMNS = 128  # A block with fewer would spend its time writing partial sums.
