"""The index of the rows, its searches, and the minimum spanning tree."""
