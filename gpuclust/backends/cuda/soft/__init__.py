"""Soft memberships: fuzzy c-means and Gaussian mixtures."""
