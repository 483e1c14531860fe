treadle_library(posix
  SOURCES fd.cc random.cc
  LINKS absl::check absl::status absl::statusor absl::strings)
