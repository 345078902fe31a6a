"""The fit of a Gaussian mixture. Its estimator is `prototype.mixture`, and its loop is in `em.py`."""
