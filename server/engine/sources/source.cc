#include "server/engine/sources/source.h"

#include <algorithm>

namespace treadle::engine {

Source::BlockRef Source::BlockOf(uint64_t index) {
  const size_t number = std::ranges::upper_bound(ends_, index) - ends_.begin();
  BlockRef ref{.first = number == 0 ? 0 : ends_.at(number - 1), .end = ends_.at(number)};
  const Trail::Aside loading(v1::PHASE_LOAD);
  Slot& slot = slots_[number];
  const std::scoped_lock lock(slot.mutex);
  ref.block = slot.block.lock();
  if (ref.block == nullptr) slot.block = ref.block = LoadBlock(number, ref.first);
  return ref;
}

void Source::AddBlock(uint64_t items) {
  ends_.push_back(total() + items);
  slots_.emplace_back();
}

void OpenSource(Job& job, const v1::Source& source, const SourceReady& ready) {
  if (source.has_range()) return OpenRange(source.range(), ready);
  source.has_lines() ? OpenLines(job, source.lines(), ready)
                     : OpenItems(job, source.items(), ready);
}

}  // namespace treadle::engine
