"""Where a call runs: choosing a backend, rows in chunks, streaming and Dask."""
