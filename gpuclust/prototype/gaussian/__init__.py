"""The fit of a Gaussian mixture. Its estimator is `prototype.mixture`."""
