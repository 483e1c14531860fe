// The jobs whose results have been read, until that is stored. It matters only once the store is
// short of room, so it waits for that, or for a quiet moment. If it is lost, they only stay for
// longer.
#pragma once

#include <deque>
#include <mutex>

#include "server/coordinator/ledger.h"
#include "server/store/job_id.h"

namespace treadle::coordinator {

class Reads {
 public:
  explicit Reads(Ledger& ledger) : ledger_(ledger) {}

  // Any thread may call these two.
  void Add(const store::PublicId& id);
  size_t size() const;

  // The job is to have another outcome, which nobody has read.
  void Forget(store::JobId job);
  // Puts at most so many in the ledger.
  void Propose(size_t most = SIZE_MAX);

 private:
  Ledger& ledger_;
  mutable std::mutex mutex_;
  std::deque<store::PublicId> ids_;
};

}  // namespace treadle::coordinator
