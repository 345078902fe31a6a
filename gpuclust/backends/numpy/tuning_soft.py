"""The CPU backend's speed thresholds for the soft primitives."""

# Soft memberships. The sizes that fix the order of sums are not here, but in soft/blocking.py and soft/moments.py.

MEMBERSHIP_WORK_PER_PAIR = 40  # The power and the transpose, besides the distance.
E_STEP_TILES = 8  # At a time, so that a triangular factor is read once for them all.
MOMENT_FEATURES_AT_ONCE = 8  # Their tiles stay in the L1 cache while all the components pass. A multiple of 4.
