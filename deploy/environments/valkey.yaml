# The broker of Dramatiq and Celery in the benchmarks.
channels:
  - conda-forge
dependencies:
  - valkey-server=9.1
