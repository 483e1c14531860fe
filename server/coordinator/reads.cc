#include "server/coordinator/reads.h"

#include <algorithm>
#include <vector>

namespace treadle::coordinator {

void Reads::Add(const store::PublicId& id) {
  const std::scoped_lock lock(mutex_);
  ids_.push_back(id);
}

size_t Reads::size() const {
  const std::scoped_lock lock(mutex_);
  return ids_.size();
}

void Reads::Forget(store::JobId job) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(ids_, [job](const store::PublicId& id) { return id.job == job; });
}

void Reads::Propose(size_t most) {
  std::unique_lock lock(mutex_);
  const auto end = ids_.begin() + static_cast<ptrdiff_t>(std::min(most, ids_.size()));
  std::vector ids(ids_.begin(), end);
  ids_.erase(ids_.begin(), end);
  lock.unlock();
  if (ids.empty()) return;
  const auto write = [ids = std::move(ids)](store::Writer& writer) {
    for (const store::PublicId& id : ids) {
      if (writer.Has(id)) scheduler::Deliveries::MarkRead(writer, id.job);
    }
    return absl::OkStatus();
  };
  ledger_.Propose({.durability = store::Durability::kWritten,
                   .write = write,
                   .done = [](const absl::Status&) {}});
}

}  // namespace treadle::coordinator
