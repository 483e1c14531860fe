treadle_library(engine_lane
  SOURCES io_thread.cc lane.cc runner.cc ../../lane/python/values.cc
  LINKS treadle_engine_core treadle_lane)
