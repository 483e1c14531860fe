# Clang and libFuzzer, for `make fuzz`.
channels:
  - conda-forge
dependencies:
  - clangxx=22.1
  - compiler-rt=22.1
