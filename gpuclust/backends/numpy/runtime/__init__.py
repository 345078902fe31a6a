"""Compiling kernels, caching them, and running them on all the cores."""
