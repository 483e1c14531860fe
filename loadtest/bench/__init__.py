"""Treadle against its peers. Run it with `make bench`; docs/benchmarks.md has the method."""
