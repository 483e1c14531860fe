treadle_library(store
  SOURCES backup.cc blobs.cc disk_threads.cc file_system.cc job_id.cc log_vfs.cc reader.cc reserve.cc
          result_syncer.cc retention_queries.cc schema.cc sha256.cc sqlite.cc store.cc
          wal_checkpointer.cc writer.cc
  LINKS treadle_concurrent treadle_posix treadle_proto treadle_scheduler treadle_wire absl::time
        PRIVATE absl::cleanup absl::status_macros OpenSSL::Crypto SQLite3::SQLite3)
treadle_test(store SOURCES blobs_test.cc store_test.cc writer_test.cc)
