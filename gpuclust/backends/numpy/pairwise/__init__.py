"""Reductions over the pairwise distances of two sets of rows."""
