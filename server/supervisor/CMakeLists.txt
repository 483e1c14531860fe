treadle_library(supervisor
  SOURCES engine_process.cc spawn.cc supervisor.cc
  LINKS treadle_activity treadle_concurrent treadle_posix treadle_scheduler treadle_wire absl::cleanup
        spdlog::spdlog)
