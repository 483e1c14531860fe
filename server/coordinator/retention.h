// Removes jobs: when they are old, and sooner to make room, if they have been read or acknowledged.
// It never removes one that is unfinished, the source of one that is, or unacknowledged on a named
// queue. For the coordinator's thread only.
#pragma once

#include <cstdint>
#include <functional>
#include <future>
#include <string>
#include <vector>

#include "absl/time/clock.h"
#include "server/concurrent/waiter.h"
#include "server/coordinator/commit_batch.h"
#include "server/coordinator/space.h"

namespace treadle::coordinator {

class Retention {
 public:
  struct Options {
    double max_age_seconds = 7 * 24 * 3600;
    // A job that has been read stays this long, unless another needs its room.
    double min_age_seconds = 60;
  };

  Retention(const Options& options, store::Store& store, CommitBatch& commits, const Space& space)
      : options_(options), store_(store), commits_(commits), space_(space) {}

  // Calls `done` in a later turn: once Space has this much room, or nothing more may be removed.
  void MakeRoom(int64_t bytes, std::function<void()> done);
  bool has_demands() const { return !demands_.empty(); }
  // Brings the next pass forward if the store is getting full.
  void Consider(const Space::Measure& measure);
  // Removes those of these blobs that no job uses, and that no upload has just renewed.
  void RemoveBlobs(const std::vector<std::string>& blobs) { RemoveBlobs(blobs, kOrphanGrace); }
  // The same, once what is now in the commit batch has been committed.
  void Release(const std::vector<std::string>& blobs);
  void Tick();
  concurrent::Deadline NextDeadline() const { return next_pass_; }

 private:
  // How long an upload may wait for its job, while there is room.
  static constexpr absl::Duration kOrphanGrace = absl::Hours(24);

  struct Demand {
    int64_t bytes = 0;
    std::function<void()> done;
  };
  struct Pass {
    std::vector<Demand> demands;
    std::vector<std::string> released;
    size_t removed = 0;
    bool shrunk = false;
  };

  void RemoveJobs(store::Writer& writer, Pass& pass);
  void EndPass(Pass& pass, bool committed);
  void RemoveBlobs(const std::vector<std::string>& released, absl::Duration grace);
  void Sweep(concurrent::Deadline now, bool crowded);
  // Any thread may call it.
  std::vector<std::string> FindOrphans(absl::Duration grace, bool results_may_come) const;

  const Options options_;
  store::Store& store_;
  CommitBatch& commits_;
  const Space& space_;

  std::vector<Demand> demands_;
  std::vector<std::string> postponed_;  // Blobs to remove in the next pass, if they are unused.
  bool engines_have_had_jobs_ = false;
  concurrent::Deadline next_pass_ = concurrent::Deadline::min();
  concurrent::Deadline last_sweep_ = concurrent::Deadline::min();
  std::future<std::vector<std::string>> orphans_;  // A search that is under way.
};

}  // namespace treadle::coordinator
