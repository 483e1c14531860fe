#include "server/coordinator/space.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace treadle::coordinator {

int64_t Space::Measure::room_for_new_jobs() const {
  return room - std::min(capacity / 8, int64_t{1} << 30);
}

Space::Space(uint64_t max_bytes, store::Store& store)
    : max_bytes_(static_cast<int64_t>(std::min<uint64_t>(max_bytes, INT64_MAX / 2))),
      store_(store) {}

Space::Measure Space::Now() const {
  const int64_t used = store_.bytes();
  const int64_t on_disk = store_.DiskRoom();
  const int64_t free = std::min(max_bytes_ - used, on_disk);
  // The database's unused pages count as neither, so they may take the sum below zero.
  return {.room = free - promised_,
          .capacity = std::max<int64_t>(used - store_.overhead() + free, 0),
          .disk_is_limit = free == on_disk};
}

std::string Space::WhyFull(const Measure& measure) const {
  return absl::StrCat(
      measure.disk_is_limit ? "the daemon's disk is full"
                            : absl::StrCat("the store is full: its limit (--max-store-size) is ",
                                           max_bytes_, " bytes"),
      "; results make way once they are acknowledged, or read on the default queue");
}

}  // namespace treadle::coordinator
