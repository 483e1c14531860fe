# What the slow tests check the compose file with.
channels:
  - conda-forge
dependencies:
  - docker-compose=5.5
  - prometheus=2.34
