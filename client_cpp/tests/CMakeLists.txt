# An outside project, which tests/client_cpp builds against an installation, and runs.
cmake_minimum_required(VERSION 3.28)
project(TreadleClientTest LANGUAGES CXX)

add_subdirectory(../example example)

find_package(Treadle REQUIRED)
find_package(GTest CONFIG REQUIRED)
add_executable(client_test client_test.cc)
target_link_libraries(client_test PRIVATE Treadle::client GTest::gtest_main)
