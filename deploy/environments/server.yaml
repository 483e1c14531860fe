# Builds and runs the daemon and the engine. Jobs import their packages from here.
channels:
  - conda-forge
dependencies:
  - python=3.14.7=*_cp314t
  - pip
  - cloudpickle=3.1.2
  - tblib=3.2.2
  - numpy=2.5.2
  - gxx=15.3
  - binutils=2.46
  - cmake=4.4
  - ninja=1.13
  - ccache=4.14
  - patchelf=0.19
  - libgrpc=1.83.1
  - libprotobuf=7.35.1
  - libabseil=20260526
  - spdlog=1.17.0
  - cli11=2.7.2
  - cpp-httplib=0.43.2
  - prometheus-cpp=1.3.0
  - nlohmann_json=3.12.0
  - pybind11=3.1.0
  - gtest=1.18.0
  - libsqlite=3.54.1
  - openssl=3.6
  - xxhash=0.8.3
  - zlib=1.3
  - zstd=1.5.7
