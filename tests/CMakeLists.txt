# What the Python tests need built.
add_executable(treadled-faulty EXCLUDE_FROM_ALL native/faulty_treadled.cc)
target_link_libraries(treadled-faulty PRIVATE treadle_daemon SQLite3::SQLite3)

set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
Python_add_library(needs_gil MODULE WITH_SOABI EXCLUDE_FROM_ALL native/needs_gil.cc)
add_library(shifted_clock MODULE EXCLUDE_FROM_ALL native/shifted_clock.cc)

# Never built from here: scripts/fuzz does that with Clang. This gives clang-tidy their flags.
file(GLOB fuzz_targets CONFIGURE_DEPENDS fuzz/*.cc)
add_library(fuzz_targets OBJECT EXCLUDE_FROM_ALL ${fuzz_targets})
target_link_libraries(fuzz_targets PRIVATE treadle_api Python::Module)

add_dependencies(tests treadled-faulty needs_gil shifted_clock)
# Under a sanitizer, GCC gives this warning falsely for std::regex.
target_compile_options(treadled-faulty PRIVATE -Wno-maybe-uninitialized)
