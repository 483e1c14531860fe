// A key that is not plain, or that is among such keys: Python hashes and compares it.
#pragma once

#include <cstdint>

#include "server/engine/core/python.h"

namespace treadle::engine {

inline const PythonModule kPairs("treadle_engine.mapreduce.pairs");

// All of these throw what the key's methods raise.
struct GeneralKey {
  static GeneralKey Of(py::object key);
  // Python's hash, with its bits spread.
  static uint64_t Hash(py::handle key);

  // As a dict decides it.
  bool Matches(uint64_t other_hash, py::handle other) const;

  py::object first;  // As it first came.
  // The same, with each NaN in it replaced by one and the same object, which is found by identity.
  py::object lookup;
  uint64_t hash = 0;  // Of `lookup`.
};

}  // namespace treadle::engine
