set(sources callee.cc caller.cc caller_link.cc pipe.cc ring.cc system.cc)
treadle_library(lane SOURCES ${sources} HEADERS posix/descriptor.h)
treadle_test(lane SOURCES lane_test.cc ring_test.cc sent_test.cc)

# The client's extension, for free-threaded and for ordinary Python. It is loaded into the user's
# process, so it brings its own C++ runtime, and has no sanitizer's. It is one batch, so that
# a task's whole path can be inlined.
add_library(lane_for_clients INTERFACE)
target_sources(lane_for_clients INTERFACE ${sources})
target_include_directories(lane_for_clients INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_options(lane_for_clients INTERFACE -fno-sanitize=all -fno-plt)
target_link_options(lane_for_clients INTERFACE
  -fno-sanitize=all -static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL)

string(REPLACE "t-" "-" ordinary_abi ${Python_SOABI})
foreach(abi ${Python_SOABI} ${ordinary_abi})
  Python_add_library(lane_${abi} MODULE client/module.cc client/pairs.cc client/probes.cc client/task.cc python/values.cc)
  target_link_libraries(lane_${abi} PRIVATE lane_for_clients pybind11::headers)
  set_target_properties(lane_${abi} PROPERTIES OUTPUT_NAME treadle_lane.${abi} UNITY_BUILD_BATCH_SIZE 0
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/treadle-lane)
endforeach()
target_compile_options(lane_${ordinary_abi} PRIVATE -include server/lane/client/with_gil.h)
add_custom_target(lane_extensions DEPENDS lane_${Python_SOABI} lane_${ordinary_abi})
