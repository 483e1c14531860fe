cmake_minimum_required(VERSION 3.28)
project(TreadleExample LANGUAGES CXX)

find_package(Treadle REQUIRED)
add_executable(example main.cc)
target_link_libraries(example PRIVATE Treadle::client)
