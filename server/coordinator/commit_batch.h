// Group commit: gathers the writes of one turn of the coordinator into one transaction. For the
// coordinator's thread only.
#pragma once

#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "server/concurrent/waiter.h"
#include "server/store/store.h"

namespace treadle::coordinator {

// What to do once a change is committed. It may be empty.
using Followup = std::function<void()>;
using Done = std::function<void(const absl::Status&)>;

// A change that may be refused, such as a client's.
struct Proposal {
  // It checks first and writes after, since an error rolls nothing back. It may run more than once.
  std::function<absl::StatusOr<Followup>(store::Writer&)> write;
  // Called once, if it is set: after the followup, or with the reason why there was no commit.
  Done done;
  store::Durability durability = store::Durability::kSynced;
  // If so, a full disk refuses it. Any other may use the reserve, and pass writes that do not fit.
  bool adds_work = false;
};

// What a job's submission and its results need.
inline store::Durability DurabilityOf(bool durable) {
  return durable ? store::Durability::kSynced : store::Durability::kWritten;
}

class CommitBatch {
 public:
  using Write = std::function<void(store::Writer&)>;

  explicit CommitBatch(store::Store& store) : store_(store) {}

  // A write that cannot be refused. It is tried again with each Commit() until it is stored, so it
  // may run many times. Until `due` it may wait for a commit that has another cause.
  void Add(store::Durability durability, Write write,
           concurrent::Deadline due = concurrent::Deadline::min());
  // It runs after all those writes.
  void Propose(Proposal proposal);

  // Returns whether every write that was added before the call is stored.
  bool Commit();
  // Commits one proposal at once. What is in the batch stays there.
  void CommitAhead(Proposal proposal);
  bool empty() const { return writes_.empty() && proposals_.empty(); }
  // When Commit() should next be called.
  concurrent::Deadline due() const { return due_; }

 private:
  struct Pending {
    void Finish() const;

    Proposal proposal;
    absl::StatusOr<Followup> answer = Followup();  // Of its latest try.
  };

  absl::Status Transact(bool with_writes, const std::vector<Pending*>& proposals);
  absl::Status TransactOnReserve(bool with_writes, const std::vector<Pending*>& proposals);

  store::Store& store_;
  std::vector<Write> writes_;
  store::Durability durability_ = store::Durability::kWritten;  // That `writes_` need.
  std::vector<Pending> proposals_;
  concurrent::Deadline due_ = concurrent::kNever;
  bool failing_ = false;
};

}  // namespace treadle::coordinator
