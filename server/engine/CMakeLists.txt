add_library(engine_flags INTERFACE)
target_link_libraries(engine_flags INTERFACE Python::Module pybind11::headers)
# Each pair costs several calls into Python, which this spares a jump each.
target_compile_options(engine_flags INTERFACE -fno-plt)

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

# The `tests` target proves that the first five parts compile for a Python with the GIL, that they
# link without the others, and that the core links alone. Nothing runs them, so none is optimized.
if(NOT TREADLE_SANITIZE)
  foreach(part core sources map mapreduce lane)
    get_target_property(sources treadle_engine_${part} SOURCES)
    get_target_property(links treadle_engine_${part} LINK_LIBRARIES)
    list(FILTER sources INCLUDE REGEX "[.]cc$")
    list(FILTER links EXCLUDE REGEX "^treadle_engine_")
    list(TRANSFORM sources PREPEND ${part}/)
    list(APPEND all_links ${links})
    add_library(${part}_with_gil OBJECT EXCLUDE_FROM_ALL ${sources})
    target_link_libraries(${part}_with_gil PUBLIC ${all_links} Python::Python)
    target_compile_options(${part}_with_gil PRIVATE -O0 -g0 -include server/lane/client/with_gil.h)
    set_target_properties(${part}_with_gil PROPERTIES
      EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD_BATCH_SIZE 0)
    list(APPEND with_gil ${part}_with_gil)
    if(part MATCHES "core|lane")
      add_library(up_to_${part}_with_gil SHARED EXCLUDE_FROM_ALL)
      target_link_libraries(up_to_${part}_with_gil PRIVATE ${with_gil} -Wl,--no-undefined)
      add_dependencies(tests up_to_${part}_with_gil)
    endif()
  endforeach()
endif()
