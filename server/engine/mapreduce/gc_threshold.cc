#include "server/engine/mapreduce/gc_threshold.h"

#include "server/engine/core/python.h"

namespace treadle::engine {
namespace {

const PythonModule kGcThreshold("treadle_engine.mapreduce.gc_threshold");

constexpr int64_t kLeastRaise = 10'000;

}  // namespace

GcThreshold::~GcThreshold() {
  try {
    Restore();
  } catch (py::error_already_set& error) {
    error.discard_as_unraisable("restoring the collector's threshold");
  }
}

void GcThreshold::Restore() {
  if (const int64_t raised = raised_.exchange(-1); raised > 0) {
    kGcThreshold.Call("raise_threshold", -raised);
  }
}

// Each change stops every thread, so it is made only in large steps.
void GcThreshold::Add(int64_t objects) {
  const int64_t held = held_ += objects;
  int64_t raised = raised_;
  const bool is_due = raised >= 0 && held > std::max(raised, kLeastRaise);
  if (is_due && raised_.compare_exchange_strong(raised, 2 * held)) {
    kGcThreshold.Call("raise_threshold", (2 * held) - raised);
  }
}

}  // namespace treadle::engine
