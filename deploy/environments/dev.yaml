# Runs the client, the tests and the checks, on ordinary CPython: grpcio has no free-threaded build.
# Its Python packages are in dev-requirements.txt.
channels:
  - conda-forge
dependencies:
  - python=3.14.7=*_cp314
  - pip
  - clang-format=22.1
  - clang-tools=22.1
  - buf=1.66
  - grpcurl=1.9
