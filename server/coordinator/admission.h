// How jobs get into the store: new ones, those that are submitted again, and those that run again.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "server/scheduler/events.h"
#include "server/store/store.h"

namespace treadle::coordinator {

// The jobs of one request, within one transaction: Check() them, and then Write() all or none.
class Admission {
 public:
  struct Written {
    std::vector<std::string> ids;  // Of all the request's jobs, in order.
    std::vector<std::pair<store::PublicId, store::NewJob*>> inserted;
    std::vector<scheduler::Admitted> reopened;
  };

  Admission(store::Writer& writer, store::Blobs& blobs, std::vector<store::NewJob>& jobs)
      : writer_(writer), blobs_(blobs), jobs_(jobs) {}

  // Finds the jobs' parents and sources, and which of them are stored already. It writes nothing.
  absl::Status Check();
  // What Write() would add: new jobs, about how large their rows are, and jobs that run again.
  size_t new_jobs() const { return new_jobs_; }
  uint64_t new_bytes() const { return new_bytes_; }
  size_t reopened_jobs() const { return to_reopen_.size(); }

  Written Write();

 private:
  // What a request id stands for.
  struct Known {
    std::string digest;
    std::optional<store::PublicId> id;  // Once the job is stored.
  };

  absl::StatusOr<bool> IsNew(const store::NewJob& job);

  store::Writer& writer_;
  store::Blobs& blobs_;
  std::vector<store::NewJob>& jobs_;
  std::map<std::string_view, Known> known_;
  std::map<store::JobId, scheduler::Record> to_reopen_;
  std::vector<store::JobId> to_replace_;
  size_t new_jobs_ = 0;
  uint64_t new_bytes_ = 0;
};

// Takes away a job's outcome, so that it runs again. `last` is its stored record.
scheduler::Admitted Reopen(store::Writer& writer, store::JobId job, const scheduler::Record& last);

// The ids of the jobs, if all are stored and none has to run again.
std::optional<std::vector<std::string>> FindStored(store::Store& store,
                                                   const std::vector<store::NewJob>& jobs);

}  // namespace treadle::coordinator
