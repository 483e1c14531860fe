// Group commit: gathers the writes of one turn of the coordinator into one transaction. For the
// coordinator's thread only.
#pragma once

#include <functional>
#include <vector>

#include "absl/status/status.h"
#include "server/concurrent/waiter.h"
#include "server/store/store.h"

namespace treadle::coordinator {

class Ledger {
 public:
  using Write = std::function<void(store::Writer&)>;

  // A change that may be turned down, such as a client's.
  struct Proposal {
    store::Durability durability = store::Durability::kSynced;
    // If so, a full disk refuses it. Any other may use the reserve, and pass facts that do not fit.
    bool adds_work = false;
    // To refuse, it returns an error before it has written anything. It may run more than once.
    std::function<absl::Status(store::Writer&)> write;
    // Called once: after the commit, or with the reason why there was none.
    std::function<void(const absl::Status&)> done;
  };

  explicit Ledger(store::Store& store) : store_(store) {}

  // A fact: it is tried again with each Commit() until it is stored, so it may run many times.
  // Until `due` it may wait for a commit that has another cause.
  void Record(store::Durability durability, Write write,
              concurrent::Deadline due = concurrent::Deadline::min());
  // Runs after the turn's facts.
  void Propose(Proposal proposal);

  // Returns whether every fact recorded before the call is stored.
  bool Commit();
  // Commits one at once, and calls its `done`. What is in the ledger stays there.
  void CommitAhead(Proposal proposal);
  bool empty() const { return facts_.empty() && proposals_.empty(); }
  // When Commit() should next be called.
  concurrent::Deadline due() const { return due_; }

 private:
  // A proposal, with its latest answer.
  struct Pending {
    Proposal proposal;
    absl::Status answer;
  };

  absl::Status Transact(bool with_facts, const std::vector<Pending*>& proposals);
  absl::Status TransactOnReserve(bool with_facts, const std::vector<Pending*>& proposals);

  store::Store& store_;
  std::vector<Write> facts_;
  store::Durability facts_need_ = store::Durability::kWritten;
  std::vector<Pending> proposals_;
  concurrent::Deadline due_ = concurrent::kNever;
  bool failing_ = false;
};

}  // namespace treadle::coordinator
