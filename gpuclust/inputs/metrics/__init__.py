"""Metrics by name: the table of built-in ones, their changes of coordinates, and those that only the host has."""
