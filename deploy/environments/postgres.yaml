# The server, and the libpq, that the test of treadle.asyncio.compat installs.
channels:
  - conda-forge
dependencies:
  - postgresql=18
