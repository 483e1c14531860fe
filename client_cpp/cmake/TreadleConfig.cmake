# Defines Treadle::client.
include(CMakeFindDependencyMacro)
find_dependency(absl CONFIG)
find_dependency(Protobuf CONFIG)
find_dependency(gRPC CONFIG)
find_dependency(nlohmann_json CONFIG)

include(${CMAKE_CURRENT_LIST_DIR}/TreadleTargets.cmake)
