treadle_library(engine_fibers
  SOURCES await.cc carrier.cc carrier_pool.cc fiber.cc fiber_group.cc interception.cc internals.cc
          locks.cc module.cc native_frames.cc poller.cc stack.cc transfers.cc waits.cc watch.cc
  LINKS treadle_engine_routines absl::flat_hash_map Boost::context
  HEADERS engine/core/job_resources.h engine/core/python.h engine/core/scope.h
          engine/core/slot_lease.h)
set_target_properties(treadle_engine_fibers PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
# It includes CPython's internal headers.
set_source_files_properties(internals.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
