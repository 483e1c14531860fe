treadle_library(posix
  SOURCES fd.cc memory.cc random.cc scratch.cc shortage.cc socket.cc
  LINKS absl::check absl::status absl::statusor absl::strings)
