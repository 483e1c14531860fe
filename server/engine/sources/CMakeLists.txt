treadle_library(engine_sources
  SOURCES files.cc items.cc line_breaks.cc range.cc results.cc rows.cc source.cc zstd.cc
  LINKS treadle_engine_core zstd::libzstd_shared)
# It needs no Python, and so neither does its test.
set_source_files_properties(line_breaks.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
treadle_test(engine_sources SOURCES line_breaks_test.cc)
