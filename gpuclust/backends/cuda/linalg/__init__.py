"""Products of centred rows and of kernel matrices, and passes over columns."""
