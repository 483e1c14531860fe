#include "server/engine/mapreduce/allowance.h"

#include "server/engine/python.h"

namespace treadle::engine {
namespace {

constexpr int64_t kLeastAllowance = 10'000;

}  // namespace

CollectorAllowance::~CollectorAllowance() {
  try {
    Withdraw();
  } catch (py::error_already_set& error) {
    error.discard_as_unraisable("restoring the collector's threshold");
  }
}

void CollectorAllowance::Withdraw() {
  if (const int64_t allowed = allowed_.exchange(-1); allowed > 0) {
    CallPython("raise_threshold", -allowed);
  }
}

// Each change stops every thread, so it is made only in large steps.
void CollectorAllowance::Add(int64_t objects) {
  const int64_t held = held_ += objects;
  int64_t allowed = allowed_;
  const bool is_due = allowed >= 0 && held > std::max(allowed, kLeastAllowance);
  if (is_due && allowed_.compare_exchange_strong(allowed, 2 * held)) {
    CallPython("raise_threshold", (2 * held) - allowed);
  }
}

}  // namespace treadle::engine
