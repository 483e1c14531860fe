# The static library of one folder. The build rejects any include of ours in that folder but its own
# headers, and those of the libraries that LINKS leads to. HEADERS names single ones, from server/:
# of a folder that is named there, no others may be included.
function(treadle_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINKS;HEADERS")
  add_library(treadle_${name} STATIC ${arg_SOURCES})
  target_include_directories(treadle_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(treadle_${name} PUBLIC ${arg_LINKS})

  file(RELATIVE_PATH folders ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  list(FILTER arg_LINKS INCLUDE REGEX "^treadle_")
  foreach(library ${arg_LINKS})
    if(NOT TARGET ${library})
      message(FATAL_ERROR "treadle_${name} may not use ${library}, whose folder is added later")
    endif()
    get_property(more TARGET ${library} PROPERTY TREADLE_FOLDERS)
    list(APPEND folders ${more})
  endforeach()
  list(REMOVE_DUPLICATES folders)
  set_property(TARGET treadle_${name} PROPERTY TREADLE_FOLDERS ${folders})

  file(GLOB_RECURSE files CONFIGURE_DEPENDS *.cc *.h)
  list(FILTER files EXCLUDE REGEX "(/test_[^/]*|_test[.]cc)$")
  list(TRANSFORM arg_HEADERS PREPEND server/)
  set(check ${PROJECT_SOURCE_DIR}/cmake/check_includes.cmake)
  add_custom_command(OUTPUT includes.checked
    COMMAND ${CMAKE_COMMAND} "-DFILES=${files}" "-DFOLDERS=${folders}" "-DHEADERS=${arg_HEADERS}"
            -P ${check}
    COMMAND ${CMAKE_COMMAND} -E touch includes.checked
    DEPENDS ${files} ${check} COMMENT "Checking the includes of treadle_${name}" VERBATIM)
  target_sources(treadle_${name} PRIVATE includes.checked)
endfunction()

# The GoogleTest program for the library `name`. The `tests` target builds them all.
add_custom_target(tests)
function(treadle_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINKS")
  add_executable(${name}_test EXCLUDE_FROM_ALL ${arg_SOURCES})
  target_link_libraries(${name}_test PRIVATE treadle_${name} GTest::gtest_main ${arg_LINKS})
  set_target_properties(${name}_test PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES TIMEOUT 300)
  add_dependencies(tests ${name}_test)
endfunction()
