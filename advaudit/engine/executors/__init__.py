"""Where tasks run: in threads, in forked processes or on a Dask cluster."""
