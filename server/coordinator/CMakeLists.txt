treadle_library(coordinator
  SOURCES admission.cc commit_batch.cc coordinator.cc credits.cc driver.cc job_loader.cc
          job_options.cc job_recorder.cc notifier.cc order_sender.cc read_marks.cc requests.cc
          result_queues.cc retention.cc runtimes.cc space.cc submissions.cc translate.cc
  LINKS treadle_concurrent treadle_scheduler treadle_store treadle_supervisor absl::flat_hash_map
        absl::overload absl::status_macros spdlog::spdlog)
treadle_test(coordinator
  SOURCES admission_test.cc commit_batch_test.cc pacing_test.cc result_queues_test.cc)
