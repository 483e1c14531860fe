# Runs the client, the tests and the checks, on ordinary CPython: grpcio has no free-threaded build.
# Its Python packages are in dev-requirements.txt.
channels:
  - conda-forge
dependencies:
  - python=3.14.7=*_cp314
  - pip
  - clang-format=22.1.0
  - clang-tools=22.1.0
  # For libFuzzer, and the built-in headers that clang-tidy needs.
  - clang-22=22.1.0
  # Counts instructions, for the benchmarks.
  - valgrind=3.27
  - biome=2.4.10
  - buf=1.66
  - grpcurl=1.9
