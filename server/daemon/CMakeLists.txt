treadle_library(daemon
  SOURCES announce.cc daemon.cc flags.cc resources.cc stop_signals.cc variables.cc
  LINKS treadle_api treadle_coordinator treadle_web absl::log_globals absl::log_initialize
        PRIVATE CLI11::CLI11)
target_compile_definitions(treadle_daemon PRIVATE TREADLE_VERSION="${PROJECT_VERSION}")

add_executable(treadled main.cc)
target_link_libraries(treadled PRIVATE treadle_daemon)
