"""Speed thresholds of fuzzy c-means and Gaussian mixtures that hold for both backends."""

# Soft memberships

FUZZY_USUAL_ITERATIONS = 30  # What a fit is expected to take, when its backend is chosen.
MIXTURE_USUAL_ITERATIONS = 10  # Likewise.
MIXTURE_WHITEN_FROM_FEATURES = 8  # With fewer, a triangular factor costs a component no more than a diagonal does.
