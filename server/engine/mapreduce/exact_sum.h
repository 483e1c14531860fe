// Adds doubles with no rounding until the end, so that the result does not depend on their order.
// The sum is kept as doubles whose bits do not overlap (Shewchuk, "Adaptive Precision
// Floating-Point Arithmetic and Fast Robust Geometric Predicates", 1997); two or three are usual.
#pragma once

#include <cmath>
#include <utility>

#include "absl/container/inlined_vector.h"

namespace treadle::engine {

// a + b as its rounded value, and what the rounding lost.
inline std::pair<double, double> TwoSum(double a, double b) {
  const double sum = a + b;
  const double b_share = sum - a;
  return {sum, (a - (sum - b_share)) + (b - b_share)};
}

class ExactSum {
 public:
  // Whether Add() takes it. No number of such terms can overflow.
  static bool Accepts(double term) { return std::abs(term) < 0x1p900; }

  void Add(double term);
  void Add(__int128 term);
  void Add(const ExactSum& other);

  const absl::InlinedVector<double, 3>& parts() const { return parts_; }
  bool empty() const { return parts_.empty(); }
  // The nearest double, ties to even. Something must have been added.
  double Rounded() const;

 private:
  absl::InlinedVector<double, 3> parts_;  // By rising magnitude; only the last may be zero.
};

}  // namespace treadle::engine
