treadle_library(engine_sharing
  SOURCES abc_cache.cc immortal.cc module_sharer.cc per_thread.cc sharing_plan.cc
  LINKS treadle_engine_core absl::flat_hash_map)
# It includes CPython's internal headers.
set_source_files_properties(immortal.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
