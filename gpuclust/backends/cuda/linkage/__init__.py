"""Merging clusters, and swapping medoids."""
