cmake_minimum_required(VERSION 3.28)

# The client's version is the project's.
set(version_file ${CMAKE_CURRENT_SOURCE_DIR}/client_py/src/treadle/_version.py)
file(READ ${version_file} version_source)
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_source}")
project(Treadle VERSION ${version} LANGUAGES CXX)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${version_file})

set(TREADLE_SANITIZE "" CACHE STRING "What to pass to -fsanitize=")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# conda-forge's Abseil links only with NDEBUG, whatever the build type. Use CHECK, not assert.
add_compile_definitions(NDEBUG)
add_compile_options(-Wall -Wextra -Werror -Wno-missing-field-initializers)
add_link_options(-Wl,--as-needed)
if(TREADLE_SANITIZE)
  add_compile_options(-fsanitize=${TREADLE_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  # With these checks, GCC cannot compile Abseil's tables.
  add_compile_options(-fno-sanitize=null,nonnull-attribute,returns-nonnull-attribute)
  # Abseil's tables must have the layout that its uninstrumented library expects.
  add_compile_definitions(NDEBUG_SANITIZER)
  add_link_options(-fsanitize=${TREADLE_SANITIZE})
endif()

find_package(Threads REQUIRED)
find_package(Boost CONFIG REQUIRED COMPONENTS context)
find_package(absl CONFIG REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(SQLite3 REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(httplib CONFIG REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(zstd CONFIG REQUIRED)
find_package(GTest CONFIG REQUIRED)
find_package(Python 3.14 REQUIRED COMPONENTS Interpreter Development.Module Development.Embed)
find_package(pybind11 CONFIG REQUIRED)

enable_testing()
include(cmake/targets.cmake)
include(cmake/pythons.cmake)

add_subdirectory(proto)
# Most of a file's time goes on the libraries' headers, so each folder's are compiled in batches.
# Their private names must therefore differ. A folder may use only those that come before it.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_RELOCATABLE ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 9)
foreach(folder concurrent posix text wire lane scheduler store activity supervisor coordinator api
               web daemon engine)
  add_subdirectory(server/${folder})
endforeach()
set(CMAKE_UNITY_BUILD OFF)
add_subdirectory(cmake/wrong_includes)
add_subdirectory(client_cpp)
add_subdirectory(tests)
