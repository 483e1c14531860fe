treadle_library(api
  SOURCES acceptor.cc access.cc backend.cc exchange.cc feeds.cc insight.cc listeners.cc
          local_peer.cc local_server.cc registered.cc server.cc server_files.cc
          session.cc stream_end.cc stream_relay.cc tls.cc validation.cc
  LINKS treadle_coordinator treadle_store treadle_text absl::status_macros
        PRIVATE treadle_proto_grpc treadle_proto_health gRPC::grpc++_reflection OpenSSL::Crypto
                nlohmann_json::nlohmann_json)
