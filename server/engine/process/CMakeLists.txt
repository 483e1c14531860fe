# Nothing links this library. It has the folder's includes checked, and its files linted.
treadle_library(engine_process
  SOURCES coroutine_threads.cc module.cc routine_threads.cc
  LINKS treadle_engine_lane treadle_engine_mapreduce treadle_engine_routines)
set_target_properties(treadle_engine_process PROPERTIES EXCLUDE_FROM_ALL ON)
add_dependencies(tests treadle_engine_process)

# The portable parts again, for each Python with the GIL. Two batches keep two cores busy.
set(sources "")
set(links "")
foreach(part ${portable_parts} process)
  get_target_property(folder treadle_engine_${part} SOURCE_DIR)
  get_target_property(files treadle_engine_${part} SOURCES)
  get_target_property(libraries treadle_engine_${part} LINK_LIBRARIES)
  list(FILTER files INCLUDE REGEX "[.]cc$")
  list(FILTER libraries EXCLUDE REGEX "^(treadle_engine_|engine_flags)")
  list(TRANSFORM files PREPEND ${folder}/)
  if(part MATCHES "^(sources|map|mapreduce)$")
    set_source_files_properties(${files} PROPERTIES UNITY_GROUP items)
  else()
    set_source_files_properties(${files} PROPERTIES UNITY_GROUP core)
  endif()
  list(APPEND sources ${files})
  list(APPEND links ${libraries})
endforeach()

foreach(version ${GIL_PYTHONS})
  treadle_gil_extension(_treadle_engine ${version} ${sources})
  target_link_libraries(_treadle_engine_${version} PRIVATE ${links})
  set_target_properties(_treadle_engine_${version} PROPERTIES UNITY_BUILD_MODE GROUP)
  treadle_copy_for_processes(_treadle_engine_${version})
endforeach()
