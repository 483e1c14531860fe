"""Where jobs run: a daemon, a lane or a Dask cluster. `protocol` says what each provides."""
