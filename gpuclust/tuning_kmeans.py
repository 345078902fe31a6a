"""Speed thresholds of k-means and of streaming. Work is counted in multiply-adds."""

# Streaming

STREAM_CHUNK_BYTES = 2**27  # Milliseconds on the bus, beside which a step's launches cost little.

# The work that k-means declares, from which "auto" picks a backend

KMEANS_USUAL_ITERATIONS = 20  # Most fits converge in about this many.
KMEANS_WORK_PER_ROW = 800  # Keeping a row's bounds in one iteration, as timed on a CPU.
KMEANS_WORK_PER_VALUE = 50  # Keeping the sums, likewise.
PLUSPLUS_USUAL_TRIALS = 4  # Each seed is the best of 2 + ln k candidates, and each candidate meets every row.
ELBOW_USUAL_ITERATIONS = 10  # A rough fit starts from the one before, and stops early.
