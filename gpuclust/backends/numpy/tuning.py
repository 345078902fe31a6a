"""The CPU backend's speed thresholds. None of them changes a label.

Work is counted in multiply-adds of a tile loop, of which a core does some 3e10 a second.
"""

# Threads

LEAST_WORK_PER_WORKER = 3e5  # Ten microseconds: a watching worker joins a job in a few.
LEAST_WORK_PER_RANGE = 8 * LEAST_WORK_PER_WORKER  # Each range has a fixed cost,
MOST_RANGES_PER_WORKER = 6  # and more than these even out the load no further.
LEAST_WORK_TO_PRELOAD = 100 * LEAST_WORK_PER_WORKER  # Loading a kernel outlasts the workers' watch. Here that shows.
LEAST_WORK_PER_TASK = 3e6  # A smaller Python task is done before another thread has woken.
LEAST_WORK_PER_EXTRA_TASK = 30 * LEAST_WORK_PER_TASK  # Each passes the GIL on, so only long ones even out the load,
MOST_TASKS_PER_THREAD = 4  # and these are enough for that.
