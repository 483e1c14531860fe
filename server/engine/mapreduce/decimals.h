// Decimals such as amounts of money, as integers. A billion of them add up within the 28 digits of
// Python's default context, so their sum does not depend on the order.
#pragma once

#include <cstdint>

#include "server/engine/core/python.h"

namespace treadle::engine {

// Such a Decimal has at most this many places, and is taken in units of the last.
inline constexpr int kDecimalPlaces = 9;

// False unless it is a Decimal of fewer than 2^63 such units, and no negative zero.
bool ToUnits(PyObject* value, int64_t& units, int8_t& places);
// Rounded by the current context.
py::object DecimalOf(__int128 units, int places);

}  // namespace treadle::engine
