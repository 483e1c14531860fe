// The native union of sets. A small set's members are kept as its key's packed values, and those
// that repeat are dropped now and then. A key that has had any other value goes on with Python's
// sets.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "server/engine/mapreduce/values.h"

namespace treadle::engine {

// Whether it is operator.or_, operator.ior or set.union.
bool IsUnion(py::handle function);

// `set` is a packed one, with members. The group's last value must not be an object.
void AddMembers(Run& run, Group& group, std::string_view set, Stamp stamp);
// Of packed values that are the same it keeps one, with their earliest stamp. It keeps all objects.
void DropRepeats(ListedValues& values);
// As TakeValues(), but with a set in place of each stretch of members.
std::vector<Run::Value> TakeSets(std::span<const Part> parts);

}  // namespace treadle::engine
