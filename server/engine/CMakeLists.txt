add_library(engine_flags INTERFACE)
target_link_libraries(engine_flags INTERFACE Python::Module pybind11::headers)
# Each pair costs several calls into Python, which this spares a jump each.
target_compile_options(engine_flags INTERFACE -fno-plt)

# The first six need no free-threaded Python, and come first so that they cannot use the rest.
set(portable_parts core sources map mapreduce lane routines)
set(parts ${portable_parts} sharing isolation fibers asyncio)
foreach(part ${parts} process)
  add_subdirectory(${part})
endforeach()

# The build tree has the layout of an installation: bin/, and the Python packages in lib/treadle/.
set(packages ${PROJECT_BINARY_DIR}/lib/treadle)
function(link_into folder)
  file(MAKE_DIRECTORY ${folder})
  foreach(original ${ARGN})
    cmake_path(GET original FILENAME name)
    file(REMOVE_RECURSE ${folder}/${name})
    file(CREATE_LINK ${original} ${folder}/${name} SYMBOLIC)
  endforeach()
endfunction()
set(python ${CMAKE_CURRENT_SOURCE_DIR}/python)
link_into(${PROJECT_BINARY_DIR}/bin ${Python_EXECUTABLE})
link_into(${packages} ${python}/__main__.py ${python}/treadle_engine ${python}/treadle_host
          ${PROJECT_SOURCE_DIR}/client_py/src/treadle)
# So that a user's Python needs nothing installed to run jobs.
link_into(${packages} ${Python_SITELIB}/cloudpickle ${Python_SITELIB}/tblib)
# For nested jobs and for gzip, behind any that the user's Python has.
link_into(${packages}/fallback ${Python_SITELIB}/isal)
link_into(${packages}/fallback/google ${Python_SITELIB}/google/protobuf)

Python_add_library(treadle_engine MODULE WITH_SOABI module.cc)
list(TRANSFORM parts PREPEND treadle_engine_)
# As a group, since the routines call what routines/host.h declares, and the fibers define.
list(JOIN parts , group)
target_link_libraries(treadle_engine PRIVATE "$<LINK_GROUP:RESCAN,${group}>")
set_target_properties(treadle_engine PROPERTIES
  OUTPUT_NAME _treadle_engine LIBRARY_OUTPUT_DIRECTORY ${packages})
if(NOT TREADLE_SANITIZE)
  treadle_copy_for_processes(treadle_engine)
endif()

add_executable(treadle-engine main.cc)
target_link_libraries(treadle-engine PRIVATE pybind11::embed)
add_dependencies(treadle-engine treadle_engine)
