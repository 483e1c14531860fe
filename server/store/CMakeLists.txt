treadle_library(store
  SOURCES backup.cc blobs.cc file_system.cc job_id.cc reader.cc schema.cc sha256.cc sqlite.cc
          store.cc writer.cc
  LINKS treadle_posix treadle_proto treadle_scheduler treadle_wire absl::time
        PRIVATE absl::cleanup OpenSSL::Crypto SQLite3::SQLite3)
