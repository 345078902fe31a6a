"""Eigensolvers over any backend."""
