treadle_library(api
  SOURCES access.cc backend.cc feeds.cc insight.cc local_server.cc registered.cc session.cc listeners.cc server.cc validation.cc
  LINKS treadle_coordinator treadle_store absl::status_macros
        PRIVATE treadle_proto_grpc treadle_proto_health gRPC::grpc++_reflection OpenSSL::Crypto
                nlohmann_json::nlohmann_json)
