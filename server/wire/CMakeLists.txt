treadle_library(wire SOURCES blob_refs.cc errors.cc frames.cc page.cc
  LINKS treadle_posix treadle_proto)
