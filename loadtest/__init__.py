"""The benchmarks. The load test is a package of its own, in src/."""
