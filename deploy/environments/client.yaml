# An older Python for the tests, as a client and as a runtime. The Makefile adds its version.
channels:
  - conda-forge
dependencies:
  - pip
