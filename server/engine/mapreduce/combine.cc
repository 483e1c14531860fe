#include "server/engine/mapreduce/combine.h"

#include <array>

#include "server/engine/mapreduce/copies.h"

namespace treadle::engine {
namespace {

// A combine such as `a + b` copies `a`, which is cheap below this length.
constexpr Py_ssize_t kLongValue = 64;

// Zero if it has none.
Py_ssize_t LengthOf(py::handle value) {
  const PyTypeObject* type = Py_TYPE(value.ptr());
  if (type == &PyTuple_Type) return PyTuple_GET_SIZE(value.ptr());
  if ((type->tp_as_sequence == nullptr || type->tp_as_sequence->sq_length == nullptr) &&
      (type->tp_as_mapping == nullptr || type->tp_as_mapping->mp_length == nullptr)) {
    return 0;
  }
  const Py_ssize_t length = PyObject_Size(value.ptr());
  if (length >= 0) return length;
  if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw py::error_already_set();
  PyErr_Clear();
  return 0;
}

// A long value waits for one of about its own length. Otherwise one that grows would be copied for
// each small addition, in quadratic time.
bool AreAlike(py::handle a, py::handle b) {
  const Py_ssize_t length = LengthOf(a);
  return length < kLongValue || length / 2 <= LengthOf(b);
}

Run::Value& TopOf(Run& run, const Group& group) { return run.values[group.last_value - 1]; }
// Null if there is none, or it is packed.
const Run::Value* BelowTop(Run& run, const Group& group) {
  const uint32_t below = TopOf(run, group).previous;
  return below == 0 || !run.values[below - 1].object ? nullptr : &run.values[below - 1];
}

}  // namespace

bool IsOperator(py::handle function, const char* name) {
  return function.is(py::module_::import("operator").attr(name));
}

bool IsAddition(py::handle function) {
  return IsOperator(function, "add") || IsOperator(function, "iadd");
}

py::object Combine::operator()(py::object a, py::object b) const {
  if (Extends(a, b) && Py_REFCNT(a.ptr()) == 1) {
    return Own(extended_ == &PySet_Type ? PyNumber_InPlaceOr(a.ptr(), b.ptr())
                                        : PySequence_InPlaceConcat(a.ptr(), b.ptr()));
  }
  const std::array arguments{a.ptr(), b.ptr()};
  py::object joined =
      Own(PyObject_Vectorcall(function_.ptr(), arguments.data(), arguments.size(), nullptr));
  if (joined.is(a) || joined.is(b)) return joined;
  // What it has taken over from these is then its own.
  a = {};
  b = {};
  return CopyPartialIfShared(std::move(joined));
}

[[gnu::always_inline]] inline void Combine::JoinTop(Run& run, Group& group) const {
  py::object top = run.PopValue(group);
  py::object& below = TopOf(run, group).object;
  below = (*this)(std::exchange(below, py::none()), std::move(top));
}

void Combine::Add(Run& run, Group& group, py::object value, const StampRange& range) const {
  const Stamp stamp = range.last;
  if (!run.EndsWithObject(group)) return run.AddValue(group, {std::move(value), stamp});
  Run::Value& top = TopOf(run, group);
  if (range.Has(top.stamp) && Extends(top.object, value)) {
    top.object = (*this)(std::exchange(top.object, py::none()), std::move(value));
    return;
  }
  if (top.stamp != stamp) {
    Collapse(run, group, range, stamp);
    return run.AddValue(group, {std::move(value), stamp});
  }
  if (!AreAlike(top.object, value)) return run.AddValue(group, {std::move(value), stamp});
  top.object = (*this)(std::exchange(top.object, py::none()), std::move(value));
  while (const Run::Value* below = BelowTop(run, group)) {
    if (below->stamp != stamp || !AreAlike(below->object, TopOf(run, group).object)) break;
    JoinTop(run, group);
  }
}

void Combine::Collapse(Run& run, Group& group, const StampRange& range, Stamp next) const {
  if (!range.Has(TopOf(run, group).stamp)) return;
  while (const Run::Value* below = BelowTop(run, group)) {
    const Stamp top = TopOf(run, group).stamp;
    const int level = tree_.CommonLevel(below->stamp, top);
    if (level > tree_.CommonLevel(top, next) || !range.StartsNode(below->stamp, level)) return;
    JoinTop(run, group);
  }
}

py::object Combine::FoldAll(std::span<Run::Value> values) const {
  size_t size = 0;  // Of the stack, which takes the place of the values that have been used up.
  const auto join_top = [&] {
    py::object top = std::move(values[--size].object);
    values[size - 1].object = (*this)(std::move(values[size - 1].object), std::move(top));
  };
  const auto is_due = [&](Stamp next) {
    const auto& [below, top] = std::tie(values[size - 2], values[size - 1]);
    return Extends(below.object, top.object) ||
           (top.stamp != next &&
            tree_.CommonLevel(below.stamp, top.stamp) <= tree_.CommonLevel(top.stamp, next));
  };
  for (Run::Value& each : values) {
    Run::Value value = std::move(each);
    while (size > 1 && is_due(value.stamp)) join_top();
    values[size++] = std::move(value);
  }
  while (size > 1) join_top();
  return std::move(values.front().object);
}

}  // namespace treadle::engine
