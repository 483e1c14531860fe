# The C++ client: part of the root build, or a project of its own with `cmake -S client_cpp`.
cmake_minimum_required(VERSION 3.28)

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type")
endif()
file(READ ${CMAKE_CURRENT_SOURCE_DIR}/../client_py/src/treadle/_version.py version_source)
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_source}")
project(TreadleClient VERSION ${version} LANGUAGES CXX)

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

add_library(treadle_client STATIC
  src/client.cc src/connection.cc src/job.cc src/json_text.cc src/result_queue.cc
  src/result_reader.cc src/submission.cc src/transport.cc)
add_library(Treadle::client ALIAS treadle_client)
set_target_properties(treadle_client PROPERTIES
  EXPORT_NAME client POSITION_INDEPENDENT_CODE ON CXX_SCAN_FOR_MODULES OFF)
target_sources(treadle_client PUBLIC FILE_SET HEADERS BASE_DIRS include
  FILES include/treadle/client.h include/treadle/job.h include/treadle/result_queue.h)
target_compile_features(treadle_client PUBLIC cxx_std_20)
target_include_directories(treadle_client PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})

if(TARGET treadle_proto)
  # The root build has compiled the messages already. They go into this library's archive.
  target_sources(treadle_client PRIVATE
    "$<FILTER:$<TARGET_OBJECTS:treadle_proto>,EXCLUDE,/(engine|launch|local)[.]pb[.]>")
  target_include_directories(treadle_client SYSTEM PRIVATE
    $<TARGET_PROPERTY:treadle_proto,INTERFACE_INCLUDE_DIRECTORIES>)
  add_dependencies(treadle_client treadle_proto)

  set_target_properties(treadle_client PROPERTIES EXCLUDE_FROM_ALL ON)
  set(only_on_request EXCLUDE_FROM_ALL)
  if(NOT TREADLE_SANITIZE)
    add_dependencies(tests treadle_client)
  endif()

  # Never built from here: the tests do that against an installation. This gives clang-tidy flags.
  add_library(client_users OBJECT EXCLUDE_FROM_ALL example/main.cc tests/client_test.cc)
  target_link_libraries(client_users PRIVATE Treadle::client GTest::gtest)
else()
  find_package(absl CONFIG REQUIRED)
  find_package(Protobuf CONFIG REQUIRED)
  find_package(gRPC CONFIG REQUIRED)
  find_package(nlohmann_json CONFIG REQUIRED)

  cmake_path(SET protos NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../proto)
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${generated})
  set(messages activity error job payload service)
  list(TRANSFORM messages REPLACE ".+" "${protos}/treadle/v1/\\0.proto")
  protobuf_generate(TARGET treadle_client PROTOS ${messages} IMPORT_DIRS ${protos}
    PROTOC_OUT_DIR ${generated})
  target_include_directories(treadle_client SYSTEM PRIVATE ${generated})
endif()

target_link_libraries(treadle_client
  PUBLIC absl::status absl::statusor absl::time nlohmann_json::nlohmann_json
  PRIVATE absl::cord absl::function_ref absl::status_macros absl::strings gRPC::grpc++
          protobuf::libprotobuf)

set(component COMPONENT cpp ${only_on_request})
set(package ${CMAKE_INSTALL_LIBDIR}/cmake/Treadle)
write_basic_package_version_file(TreadleConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(TARGETS treadle_client EXPORT TreadleTargets
  ARCHIVE ${component} FILE_SET HEADERS ${component})
install(EXPORT TreadleTargets NAMESPACE Treadle:: DESTINATION ${package} ${component})
install(FILES cmake/TreadleConfig.cmake ${CMAKE_CURRENT_BINARY_DIR}/TreadleConfigVersion.cmake
  DESTINATION ${package} ${component})
