// The jobs that wait for an engine, and the choice of which goes next.
//
// An engine gets jobs ahead of time, so that its workers never wait for a commit, and orders them
// itself. The backlog's part is to bound that, and yet never hold back a job which the engine would
// prefer to one that it has: so a window counts only jobs of the same queue, the same traits and no
// lower priority.
#pragma once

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
  // Jobs that differ in any of these wait in separate lines, each with its own limits.
  struct Traits {
    bool nested = false;
    bool suspect = false;  // It is exclusive only because it was running in a crash.
    bool exclusive = false;
    bool has_items = false;
    bool open_ended = false;

    bool is_call() const { return !has_items && !open_ended; }

    static Traits Of(const Policy& policy, const Record& record);
    auto operator<=>(const Traits&) const = default;
  };

  struct Entry {
    JobId job = 0;
    const Policy* policy = nullptr;
    Traits traits;
  };

  explicit Backlog(size_t workers) : workers_(workers) {}

  void Add(const Entry& entry);
  // Removes a job that is still waiting.
  void Withdraw(const Entry& entry);
  // Picks a job that has room: nested ones first, then suspects; and among jobs with the same
  // traits, by priority. Queues that tie take turns. The job counts as out until Release().
  std::optional<JobId> Take(bool with_calls = true);
  void Release(const Entry& entry);
  // The highest of any job that has room.
  std::optional<int> TopPriority() const;
  bool HasNested() const;
  // Roughly how many calls Take() would give, one after another.
  size_t CountCalls() const;

  void SetPaused(const std::string& queue, bool paused);
  const std::set<std::string>& paused() const { return paused_; }

 private:
  struct Limits {
    // How many jobs may be out for one queue, as described above, and for all queues together.
    size_t window = SIZE_MAX;
    size_t total = SIZE_MAX;
    // A call that comes back for a retry has a window of its own: the later ones that have taken
    // its place may wait for room, which a client that reads in order frees only after this one.
    bool has_retry_window = false;
  };
  struct Line {
    std::set<std::pair<int64_t, JobId>> waiting;  // By negated priority, then age.
    std::map<int, size_t> out;                    // By priority.
    uint64_t last_turn = 0;
    std::map<int, JobId> newest;  // By priority, of those that have been taken.
  };
  struct Lines {
    bool has_room() const { return !ready.empty() && out < limits.total; }

    Limits limits;
    std::map<std::string, Line> by_queue;
    // The lines whose first job has room, best first: negated priority, last turn, queue.
    std::set<std::tuple<int64_t, uint64_t, std::string>> ready;
    size_t out = 0;
  };

  Limits LimitsFor(Traits traits) const;
  // Applies `change` to a line, keeping `ready` right, and drops the line if it is left empty.
  template <typename Change>
  void Edit(Lines& lines, const std::string& queue, const Change& change);

  const size_t workers_;
  std::map<Traits, Lines, std::greater<>> lines_;
  std::set<std::string> paused_;
  uint64_t turns_ = 0;
};

}  // namespace treadle::scheduler
