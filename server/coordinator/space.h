// How much room the store has, within its limit and on its disk. Any thread may call any method.
//
// As it fills: from three quarters, results that have been read make way; from seven eighths, new
// jobs are refused, so that those which are stored can finish; and then results wait.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "server/store/store.h"

namespace treadle::coordinator {

class Space {
 public:
  struct Measure {
    int64_t room = 0;      // What may still be written or promised. It may be negative.
    int64_t capacity = 0;  // What jobs may take in all.
    bool disk_is_limit = false;

    // How much must go for a quarter to be free.
    int64_t excess() const { return capacity / 4 - room; }
    int64_t room_for_new_jobs() const;
    // The room to ask retention for, with a margin, when so much is lacking.
    int64_t RoomToMake(int64_t lacking) const { return room + lacking + capacity / 32; }
  };

  Space(uint64_t max_bytes, store::Store& store);

  Measure Now() const;
  // A sentence that names the limit, and what to do.
  std::string WhyFull(const Measure& measure) const;
  // Sets aside so much, in all, for engines.
  void Promise(int64_t bytes) { promised_ = bytes; }

 private:
  const int64_t max_bytes_;
  store::Store& store_;
  std::atomic<int64_t> promised_ = 0;
};

}  // namespace treadle::coordinator
