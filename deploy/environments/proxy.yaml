# The proxy through which the tests reach a daemon.
channels:
  - conda-forge
dependencies:
  - nginx=1.30
