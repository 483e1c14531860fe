find_package(ZLIB REQUIRED)

treadle_library(api
  SOURCES handlers/activity.cc handlers/blobs.cc handlers/files.cc handlers/jobs.cc
          handlers/queues.cc handlers/results.cc handlers/session.cc handlers/stream.cc
          handlers/watch.cc acceptor.cc access.cc listeners.cc local_connection.cc local_server.cc
          methods.cc registered.cc stream_relay.cc validation.cc grpc_service.cc server.cc tls.cc
  LINKS treadle_coordinator treadle_store treadle_text absl::status_macros
        PRIVATE treadle_proto_health gRPC::grpc++ gRPC::grpc++_reflection OpenSSL::Crypto
                nlohmann_json::nlohmann_json ZLIB::ZLIB)
treadle_test(api SOURCES methods_test.cc stream_relay_test.cc validation_test.cc)
