"""Speed thresholds of the algorithms. None of them changes a label."""

# DIANA

DIANA_FEWEST_ROWS = 16  # Distances from fewer rows at once take no less time.
DIANA_MOST_CANDIDATES = 256  # Further down the ranking, too few of the rows fetched do leave next.
