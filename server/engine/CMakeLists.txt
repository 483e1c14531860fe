add_library(engine_flags INTERFACE)
target_link_libraries(engine_flags INTERFACE Python::Module pybind11::headers)
# Each pair costs several calls into Python, which this spares a jump each.
target_compile_options(engine_flags INTERFACE -fno-plt)
if(TREADLE_SANITIZE)
  # With these checks, GCC cannot compile Abseil's tables.
  target_compile_options(engine_flags INTERFACE
    -fno-sanitize=null,nonnull-attribute,returns-nonnull-attribute)
endif()

# The first five need no free-threaded Python, and come first so that they cannot use the rest.
set(parts core sources map mapreduce lane sharing isolation fibers asyncio)
foreach(part ${parts})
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
target_link_libraries(treadle_engine PRIVATE ${parts})
set_target_properties(treadle_engine PROPERTIES
  OUTPUT_NAME _treadle_engine LIBRARY_OUTPUT_DIRECTORY ${packages})

add_executable(treadle-engine main.cc)
target_link_libraries(treadle-engine PRIVATE pybind11::embed)
add_dependencies(treadle-engine treadle_engine)

# The `tests` target proves that these parts compile for a Python with the GIL, and link with no
# other part but `below`. It does not optimize them, since nothing runs the result.
function(prove_with_gil name below)
  add_library(${name} SHARED EXCLUDE_FROM_ALL)
  foreach(part ${ARGN})
    get_target_property(folder treadle_engine_${part} SOURCE_DIR)
    get_target_property(sources treadle_engine_${part} SOURCES)
    get_target_property(links treadle_engine_${part} LINK_LIBRARIES)
    list(FILTER sources INCLUDE REGEX "[.]cc$")
    list(FILTER links EXCLUDE REGEX "^treadle_engine_")
    cmake_path(APPEND folder "")
    list(TRANSFORM sources PREPEND ${folder})
    target_sources(${name} PRIVATE ${sources})
    target_link_libraries(${name} PUBLIC ${links})
  endforeach()
  target_link_libraries(${name} PRIVATE ${below})
  target_compile_options(${name} PRIVATE -O0 -g0 -include server/lane/client/with_gil.h)
  target_link_options(${name} PRIVATE -Wl,--no-undefined)
  set_target_properties(${name} PROPERTIES
    CXX_VISIBILITY_PRESET default EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD_BATCH_SIZE 0)
  add_dependencies(tests ${name})
endfunction()
if(NOT TREADLE_SANITIZE)
  prove_with_gil(engine_core_with_gil Python::Python core)
  prove_with_gil(engine_jobs_with_gil "engine_core_with_gil;Python::Python" sources map mapreduce lane)
endif()
