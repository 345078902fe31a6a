"""The CPU backend's speed thresholds for batched k-means. None of them changes a label."""

BATCHED_PREFETCH_ROWS = 12  # So many rows take about as long to measure as one takes to arrive from memory.
BATCHED_PREFETCH_BYTES = 256  # Of each row. The hardware follows a longer row once it has begun.
