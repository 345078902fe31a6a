"""The CUDA backend's speed thresholds. None of them changes a label."""
