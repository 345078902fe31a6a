"""Vectors for compiled code, as wide as two of the host's registers."""
