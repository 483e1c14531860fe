treadle_library(activity
  SOURCES job_stats.cc probe.cc profile.cc recorder.cc timeline.cc tracker.cc wall_clock.cc
  LINKS treadle_concurrent treadle_posix treadle_wire absl::str_format spdlog::spdlog)
treadle_test(activity SOURCES job_stats_test.cc profile_test.cc timeline_test.cc tracker_test.cc)
