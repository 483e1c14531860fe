# The Pythons with the GIL that can be clients of the lane, and worker processes. The target
# python_X.Y builds the two extensions for one of them, from the headers in .envs/pythonX.Y.
#
# They are loaded into programs that have no sanitizer, so a sanitized build borrows the release's.
set(GIL_PYTHONS 3.10 3.11 3.12 3.13 3.14)
set(LANE_FOLDER ${PROJECT_BINARY_DIR}/lib/treadle-lane)
set(PROCESS_FOLDER ${PROJECT_BINARY_DIR}/lib/treadle-process)

if(TREADLE_SANITIZE)
  set(GIL_PYTHONS "")
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  foreach(folder ${LANE_FOLDER} ${PROCESS_FOLDER})
    cmake_path(GET folder FILENAME name)
    file(REMOVE_RECURSE ${folder})
    file(CREATE_LINK ../../release/lib/${name} ${folder} SYMBOLIC)
  endforeach()
endif()
foreach(version ${GIL_PYTHONS})
  add_custom_target(python_${version})
endforeach()

# The extension `name` for that Python, as the target name_version.
function(treadle_gil_extension name version)
  set(target ${name}_${version})
  string(REPLACE "." "" digits ${version})
  string(REPLACE "314t" ${digits} abi ${Python_SOABI})
  add_library(${target} MODULE EXCLUDE_FROM_ALL ${ARGN})
  target_include_directories(${target} SYSTEM PRIVATE
    ${PROJECT_SOURCE_DIR}/.envs/python${version}/include/python${version})
  target_compile_options(${target} PRIVATE -fno-plt -include server/compat/python.h)
  target_link_libraries(${target} PRIVATE pybind11::headers)
  set_target_properties(${target} PROPERTIES
    PREFIX "" OUTPUT_NAME ${name}.${abi} EXPORT_COMPILE_COMMANDS OFF)
  add_dependencies(python_${version} ${target})
endfunction()

# Puts a copy of an engine extension into PROCESS_FOLDER, with libraries that are its own.
function(treadle_copy_for_processes target)
  set(exports ${PROJECT_SOURCE_DIR}/cmake/extension.exports)
  set(script ${PROJECT_SOURCE_DIR}/cmake/private_libraries.py)
  target_link_options(${target} PRIVATE -Wl,--version-script=${exports})
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${exports} ${script})
  add_custom_command(TARGET ${target} POST_BUILD
    COMMAND ${Python_EXECUTABLE} ${script} $<TARGET_FILE:${target}> ${PROCESS_FOLDER} VERBATIM)
endfunction()
