#include "server/engine/mapreduce/exact_sum.h"

namespace treadle::engine {

void ExactSum::Add(double term) {
  size_t kept = 0;
  for (const double part : parts_) {
    const auto [sum, lost] = TwoSum(term, part);
    if (lost != 0) parts_[kept++] = lost;
    term = sum;
  }
  parts_.resize(kept);
  if (term != 0 || kept == 0) parts_.push_back(term);
}

void ExactSum::Add(__int128 term) {
  do {
    const auto leading = static_cast<double>(term);
    Add(leading);
    term -= static_cast<__int128>(leading);
  } while (term != 0);
}

void ExactSum::Add(const ExactSum& other) {
  for (const double part : other.parts_) Add(part);
}

double ExactSum::Rounded() const {
  double total = parts_.back();
  for (size_t rest = parts_.size() - 1; rest > 0; --rest) {
    const auto [sum, lost] = TwoSum(total, parts_[rest - 1]);
    total = sum;
    if (lost == 0) continue;
    // The smaller parts matter only if this was a tie, which they then break.
    const bool tie = (total + (2 * lost)) - total == 2 * lost;
    const bool pushed_over = rest > 1 && (parts_[rest - 2] < 0) == (lost < 0);
    return tie && pushed_over ? total + (2 * lost) : total;
  }
  return total;
}

}  // namespace treadle::engine
