// Keeps the store within its age and size, and says when it has no room. It never removes a job
// that is unfinished, the source of one that is, or unacknowledged on a named queue.
#pragma once

#include <atomic>
#include <cstdint>
#include <future>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/clock.h"
#include "server/concurrent/waiter.h"
#include "server/coordinator/ledger.h"

namespace treadle::coordinator {

class Retention {
 public:
  struct Options {
    double max_age_seconds = 7 * 24 * 3600;
    // No job is removed for its size sooner, so that its client has time to read it.
    double min_age_seconds = 60;
    uint64_t max_bytes = uint64_t{32} << 30;
    // New jobs are refused below this much free disk, which leaves room for outcomes and acks.
    uint64_t disk_reserve = uint64_t{16} << 20;
  };

  Retention(const Options& options, store::Store& store, Ledger& ledger)
      : options_(options), store_(store), ledger_(ledger) {}

  // RESOURCE_EXHAUSTED unless `bytes` more would fit, of which `unwritten` are not yet on the
  // disk. Any thread may call it.
  absl::Status CheckRoom(uint64_t bytes, uint64_t unwritten) const;
  // The database's and the blobs'. Any thread may call it.
  int64_t bytes() const { return static_cast<int64_t>(database_bytes_) + store_.blobs().bytes(); }

  // The rest are for the coordinator's thread.

  // Notes the database's size, and brings the next pass forward if it is getting large.
  void Measure(store::Reader& reader);
  // Removes those of these blobs that no job uses, and that no upload has just renewed.
  void RemoveBlobs(const std::vector<std::string>& blobs) { RemoveBlobs(blobs, kOrphanGrace); }
  // The same, once what is now in the ledger has been committed.
  void Release(const std::vector<std::string>& blobs);
  void Settle();
  concurrent::Deadline NextDeadline() const { return next_pass_; }

 private:
  // How long an upload may wait for its job, while there is room.
  static constexpr absl::Duration kOrphanGrace = absl::Hours(24);

  int64_t Excess() const;
  // Returns whether there is more to remove.
  bool RemoveJobs(store::Writer& writer, std::vector<std::string>& released);
  void RemoveBlobs(const std::vector<std::string>& released, absl::Duration grace);
  void Sweep(concurrent::Deadline now);
  // Any thread may call it.
  std::vector<std::string> FindOrphans(absl::Duration grace, bool results_may_come) const;

  const Options options_;
  store::Store& store_;
  Ledger& ledger_;

  std::atomic<uint64_t> database_bytes_ = 0;
  std::vector<std::string> postponed_;  // Blobs to remove in the next pass, if they are unused.
  bool engines_have_had_jobs_ = false;
  concurrent::Deadline next_pass_ = concurrent::Deadline::min();
  concurrent::Deadline last_sweep_ = concurrent::Deadline::min();
  std::future<std::vector<std::string>> orphans_;  // A search that is under way.
};

}  // namespace treadle::coordinator
