// Gives engines room in the store before they write, so that its limit holds and producers wait. An
// engine has a small allowance in hand, and asks for what that does not cover. For the
// coordinator's thread only.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "server/coordinator/retention.h"
#include "server/coordinator/space.h"
#include "server/scheduler/scheduler.h"

namespace treadle::coordinator {

class Credits {
 public:
  struct Parts {
    store::Store& store;
    Space& space;
    Retention& retention;
    const scheduler::Scheduler& scheduler;
    std::function<void(scheduler::EngineId, internal::Orders)> send;
    // Is told that a job has waited, or must fail.
    std::function<void(scheduler::Event)> handle;
  };

  explicit Credits(Parts parts) : parts_(std::move(parts)) {}

  void Open(scheduler::EngineId engine) { unspent_.try_emplace(engine); }
  void Close(scheduler::EngineId engine);
  // Takes note of the credit that it has spent, or needs.
  void OnReport(scheduler::EngineId engine, const internal::Report& report);
  void OnFinish(store::JobId job) { written_.erase(job); }

  // Call it once the reports so far are committed, and at NextDeadline().
  void Tick();
  concurrent::Deadline NextDeadline() const;

 private:
  struct Request {
    scheduler::EngineId engine = 0;
    scheduler::Attempt attempt;
    uint64_t ticket = 0;
    int64_t bytes = 0;
    concurrent::Deadline since = concurrent::Clock::now();
    concurrent::Deadline told = since;  // How much of its wait the scheduler knows of.
    std::optional<int64_t> held;        // What its job has in the store.
    // Once it has not fitted: what later requests of its queue may still take before it.
    std::optional<int64_t> lets_pass;
    absl::flat_hash_map<store::JobId, int64_t> passed_by;  // What they have taken of that.
    bool is_behind = false;  // It would fit, but an earlier one goes first.
  };

  // A little is always left, for the small jobs by which an executor goes on.
  bool Fits(int64_t bytes, const Space::Measure& measure) const {
    return bytes + allowance_ <= measure.room;
  }
  bool Fits(const Request& request, const Space::Measure& measure) const;
  bool WouldCrowdTheLog(const Request& request, const Space::Measure& measure) const;
  bool TryPass(std::list<Request>::iterator request);
  void ForgetRemovedPassers();
  void Give(scheduler::EngineId engine, int64_t bytes, uint64_t ticket);
  void Wait();
  void FailWhatCannotFit();
  // Whether acknowledging or reading finished jobs could free so much.
  bool CouldBeFreed(int64_t bytes, bool but_children) const;
  int64_t SizeOf(store::Reader& reader, store::JobId job) const;
  int64_t HeldBy(store::JobId job);

  const Parts parts_;
  std::map<scheduler::EngineId, int64_t> unspent_;
  absl::flat_hash_map<store::JobId, int64_t> written_;  // By unfinished jobs, spills included.
  std::list<Request> requests_;
  int64_t allowance_ = 1;
  int64_t unmeasured_ = 0;
  // The greatest so far, since a disk that others have filled may empty again.
  int64_t capacity_ = 0;
  bool making_room_ = false;
  bool is_full_ = false;
  concurrent::Deadline last_granted_;
  concurrent::Deadline next_search_ = concurrent::Deadline::min();
  concurrent::Deadline next_look_ = concurrent::Deadline::min();
};

}  // namespace treadle::coordinator
