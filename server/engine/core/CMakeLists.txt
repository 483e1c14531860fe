treadle_library(engine_core
  SOURCES call.cc coroutine.cc dispatcher.cc job.cc job_log.cc link.cc scope.cc task.cc worker.cc
          bundle_changes.cc credit.cc failures.cc job_resources.cc payloads.cc python.cc
          retry_policy.cc scratch_file.cc serve.cc slot_lease.cc span_writer.cc stop.cc
          waiting_writes.cc watchdog.cc worker_pool.cc claim_log.cc shared_stage.cc stall_reporter.cc
          thread.cc
  LINKS engine_flags treadle_concurrent treadle_posix treadle_wire absl::status_macros
  HEADERS scheduler/backoff.h)
set_target_properties(treadle_engine_core PROPERTIES UNITY_BUILD_BATCH_SIZE 13)
# It needs no Python, and so neither does its test.
set_source_files_properties(claim_log.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
treadle_test(engine_core SOURCES claim_log_test.cc range_set_test.cc)
