treadle_library(coordinator
  SOURCES admission.cc coordinator.cc credits.cc driver.cc environments.cc hub.cc ledger.cc
          reads.cc requests.cc result_queues.cc retention.cc runs.cc space.cc translate.cc
  LINKS treadle_concurrent treadle_scheduler treadle_store treadle_supervisor absl::flat_hash_map
        absl::overload absl::status_macros spdlog::spdlog)
