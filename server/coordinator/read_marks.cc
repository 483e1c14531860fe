#include "server/coordinator/read_marks.h"

#include <algorithm>
#include <vector>

namespace treadle::coordinator {

void ReadMarks::Add(const store::PublicId& id) {
  const concurrent::MutexLock lock(mutex_);
  ids_.push_back(id);
}

size_t ReadMarks::size() const {
  const concurrent::MutexLock lock(mutex_);
  return ids_.size();
}

void ReadMarks::Forget(store::JobId job) {
  const concurrent::MutexLock lock(mutex_);
  std::erase_if(ids_, [job](const store::PublicId& id) { return id.job == job; });
}

void ReadMarks::Propose(size_t most) {
  std::vector<store::PublicId> ids;
  if (const concurrent::MutexLock lock(mutex_); true) {
    const auto end = ids_.begin() + static_cast<ptrdiff_t>(std::min(most, ids_.size()));
    ids.assign(ids_.begin(), end);
    ids_.erase(ids_.begin(), end);
  }
  if (ids.empty()) return;
  const auto write = [ids = std::move(ids)](store::Writer& writer) {
    for (const store::PublicId& id : ids) {
      if (writer.Has(id)) scheduler::Deliveries::MarkRead(writer, id.job);
    }
    return Followup();
  };
  commits_.Propose({.write = write, .durability = store::Durability::kWritten});
}

}  // namespace treadle::coordinator
