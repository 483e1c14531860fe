// Group commit: gathers the writes of one turn of the coordinator into one transaction. For the
// coordinator's thread only.
#pragma once

#include <functional>
#include <vector>

#include "absl/status/status.h"
#include "server/store/store.h"

namespace treadle::coordinator {

class Ledger {
 public:
  using Write = std::function<void(store::Writer&)>;

  // A change that may be turned down, such as a client's.
  struct Proposal {
    store::Durability durability = store::Durability::kSynced;
    // To refuse, it returns an error before it has written anything.
    std::function<absl::Status(store::Writer&)> write;
    // Called once: after the commit, or with the reason why there was none.
    std::function<void(const absl::Status&)> done;
  };

  explicit Ledger(store::Store& store) : store_(store) {}

  // A fact: it is tried again with each Commit() until it is stored, so it may run many times.
  void Record(store::Durability durability, Write write);
  // Runs after the turn's facts.
  void Propose(Proposal proposal) { proposals_.push_back(std::move(proposal)); }

  // Returns whether every fact recorded before the call is stored.
  bool Commit();
  bool empty() const { return facts_.empty() && proposals_.empty(); }

 private:
  absl::Status Transact(const std::vector<Proposal>& proposals, std::vector<absl::Status>& answers);

  store::Store& store_;
  std::vector<Write> facts_;
  store::Durability facts_need_ = store::Durability::kWritten;
  std::vector<Proposal> proposals_;
  bool failing_ = false;
};

}  // namespace treadle::coordinator
