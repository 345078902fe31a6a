"""SciPy's optimal leaf ordering. It takes up to cubic time in one call, which holds the GIL and ignores Ctrl-C."""

from __future__ import annotations

import pickle
import subprocess
import sys
from contextlib import suppress

from gpuclust.backends.protocol import Array

_MOST_ROWS_IN_PROCESS = 1300  # About a second.
_PROGRAM = """
import pickle, sys
sys.path[:], matrix, distances = pickle.load(sys.stdin.buffer)
from scipy.cluster.hierarchy import optimal_leaf_ordering
pickle.dump(optimal_leaf_ordering(matrix, distances), sys.stdout.buffer)
"""


def optimally_ordered(matrix: Array, distances: Array) -> Array:
    """Turn the branches of a linkage matrix, given the condensed distances. A long call gets a process to be ended."""
    from scipy.cluster.hierarchy import optimal_leaf_ordering

    if len(matrix) >= _MOST_ROWS_IN_PROCESS and sys.executable and not getattr(sys, "frozen", False):
        with suppress(OSError, subprocess.CalledProcessError):  # The call below then answers, or raises the cause.
            request = pickle.dumps((sys.path, matrix, distances), protocol=5)
            child = subprocess.run(
                [sys.executable, "-I", "-c", _PROGRAM], input=request, capture_output=True, check=True
            )
            return pickle.loads(child.stdout)
    return optimal_leaf_ordering(matrix, distances)
