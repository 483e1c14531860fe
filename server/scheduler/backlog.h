// The jobs that wait for an engine, and the choice of which goes next.
//
// An engine gets jobs ahead of time, so that its workers never wait for a commit, and orders them
// itself. The backlog's part is to bound that, and yet never hold back a job which the engine would
// prefer to one that it has: so a window counts only jobs of the same queue, the same kind and no
// lower priority.
#pragma once

#include <array>
#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "server/scheduler/job.h"

namespace treadle::scheduler {

class Backlog {
 public:
  // Those before kIsolated share an engine; the others each get their own.
  enum Kind : uint8_t {
    kCall,
    kWide,
    kNestedCall,
    kNestedWide,
    kLane,
    kIsolated,
    kSuspect,
    kNestedSolo
  };
  static constexpr size_t kKinds = kNestedSolo + 1;

  struct Limits {
    // How many jobs may be out for one queue, as described above, and for all queues together.
    size_t window = 0;
    size_t total = 0;
  };

  struct Entry {
    JobId job = 0;
    const Policy* policy = nullptr;
    Kind kind = kCall;
  };

  explicit Backlog(const std::array<Limits, kKinds>& limits) : limits_(limits) {}

  void Add(const Entry& entry);
  // Removes a job that is still waiting.
  void Withdraw(const Entry& entry);
  // Picks the job with the highest priority that has room; queues that tie take turns. It counts
  // as out until Release().
  std::optional<JobId> Take(Kind kind);
  void Release(const Entry& entry);
  // That of the best job that Take() would give, of any kind.
  std::optional<int> TopPriority() const;
  bool HasNested() const {
    return !lines_[kNestedCall].ready.empty() || !lines_[kNestedWide].ready.empty();
  }

  void SetPaused(const std::string& queue, bool paused);
  const std::set<std::string>& paused() const { return paused_; }

 private:
  struct Line {
    std::set<std::pair<int64_t, JobId>> waiting;  // By negated priority, then age.
    std::map<int, size_t> out;                    // By priority.
    uint64_t last_turn = 0;
    std::map<int, JobId> newest;  // By priority, of those that have been taken.
  };
  struct Lines {
    std::map<std::string, Line> by_queue;
    // The lines whose first job has room, best first: negated priority, last turn, queue.
    std::set<std::tuple<int64_t, uint64_t, std::string>> ready;
    size_t out = 0;
  };

  // Applies `change` to a line, keeping `ready` right, and drops the line if it is left empty.
  template <typename Change>
  void Edit(Kind kind, const std::string& queue, const Change& change);

  const std::array<Limits, kKinds> limits_;
  std::array<Lines, kKinds> lines_;
  std::set<std::string> paused_;
  uint64_t turns_ = 0;
};

}  // namespace treadle::scheduler
