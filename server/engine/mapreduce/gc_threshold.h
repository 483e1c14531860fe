// Keeps the collector from visiting, again and again, the objects that a job's tables hold.
//
// Python collects whenever its objects have grown by a quarter, so it would visit each five times.
// This raises its threshold by more objects than are held, so that they may at least double.
#pragma once

#include <atomic>
#include <cstdint>

namespace treadle::engine {

// Any task may call it, attached to Python.
class GcThreshold {
 public:
  GcThreshold() = default;
  GcThreshold(const GcThreshold&) = delete;
  GcThreshold& operator=(const GcThreshold&) = delete;
  ~GcThreshold();

  // The tables hold so many more objects, or fewer.
  void Add(int64_t objects);
  // For good, once the job spills, since memory then counts for more than time.
  void Restore();

 private:
  std::atomic<int64_t> held_ = 0;
  std::atomic<int64_t> raised_ = 0;  // Negative once it is restored.
};

}  // namespace treadle::engine
