"""Reading and checking what users pass: arrays, parameters, metrics and distances."""
