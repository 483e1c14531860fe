treadle_library(engine_fibers
  SOURCES await.cc binding.cc carrier.cc carrier_pool.cc fiber.cc fiber_group.cc primitives.cc
          routine.cc select.cc interception.cc internals.cc locks.cc native_frames.cc poller.cc
          stack.cc transfers.cc waits.cc watch.cc
  LINKS treadle_engine_core absl::flat_hash_map Boost::context
  HEADERS engine/core/job_resources.h engine/core/python.h engine/core/scope.h
          engine/core/slot_lease.h)
# It includes CPython's internal headers.
set_source_files_properties(internals.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
