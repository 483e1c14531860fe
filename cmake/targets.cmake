# One library for each folder, so that the linker enforces who may use whom.
function(treadle_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINKS")
  add_library(treadle_${name} STATIC ${arg_SOURCES})
  target_include_directories(treadle_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(treadle_${name} PUBLIC ${arg_LINKS})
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
