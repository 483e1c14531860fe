treadle_library(engine_map
  SOURCES callable.cc eager_map.cc map.cc map_stage.cc value_size.cc
  LINKS treadle_engine_sources absl::cleanup absl::flat_hash_map)
treadle_test(engine_map SOURCES chunking_test.cc)
