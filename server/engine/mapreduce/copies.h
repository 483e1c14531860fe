// Keeps keys and values as they are when the user's code hands them over, by copying those that it
// could still change. A copy may be needless: Python frees another thread's object a little late,
// and its members seem shared until then. All of these throw Python's errors.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "server/engine/core/python.h"

namespace treadle::engine {

// The value itself, if all that is mutable in it is held by the caller alone; or else a deep copy.
// `alone` says that of what holds it.
py::object CopyIfShared(py::handle value, bool alone);
// The same for a partial result that the caller holds. It looks only at a few members of each large
// container, since a fold whose result grows would otherwise take quadratic time.
py::object CopyPartialIfShared(py::object value);

// The places of those of the list's values that other code holds too, whole or in part. None if all
// are immutable.
std::optional<std::vector<size_t>> HeldElsewhere(const py::list& values);

// Whether it is, or holds, an object that equals only itself and that may be copied on its way.
bool HasIdentity(py::handle key);

}  // namespace treadle::engine
