treadle_library(engine_routines
  SOURCES binding.cc primitives.cc select.cc spawn.cc
  LINKS treadle_engine_core
  HEADERS engine/core/job_resources.h engine/core/python.h engine/core/scope.h engine/core/stop.h)
