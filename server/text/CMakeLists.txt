treadle_library(text SOURCES nearest.cc)
