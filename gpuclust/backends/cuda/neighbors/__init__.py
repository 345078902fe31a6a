"""Searches through an index of the rows."""
