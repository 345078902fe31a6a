"""Dense linear algebra: passes over columns, products of centred rows, LAPACK's solvers, and kernel matrices."""
