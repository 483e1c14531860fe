"""Jobs that run on the workers of a Dask cluster, each of which has a daemon."""
