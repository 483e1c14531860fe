# The headers of a Python with the GIL, for the extensions. The Makefile adds its version.
channels:
  - conda-forge
dependencies:
  - python-gil
