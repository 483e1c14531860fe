set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

function(treadle_proto_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "PROTOS;LINKS")
  add_library(treadle_${name} STATIC)
  protobuf_generate(TARGET treadle_${name} PROTOS ${arg_PROTOS}
    IMPORT_DIRS ${CMAKE_CURRENT_SOURCE_DIR} PROTOC_OUT_DIR ${generated})
  target_include_directories(treadle_${name} SYSTEM PUBLIC ${generated})
  target_compile_options(treadle_${name} PRIVATE -w)
  target_link_libraries(treadle_${name} PUBLIC ${arg_LINKS})
endfunction()

treadle_proto_library(proto
  PROTOS treadle/v1/payload.proto treadle/v1/job.proto treadle/v1/activity.proto
         treadle/v1/error.proto treadle/v1/local.proto treadle/v1/service.proto
         treadle/internal/engine.proto
         treadle/internal/launch.proto
  LINKS protobuf::libprotobuf)
treadle_proto_library(proto_health PROTOS grpc/health/v1/health.proto LINKS protobuf::libprotobuf)
