// Folds values that are Python objects by the job's `combine`, in the tree of stamp.h.
//
// A key's partial results form a stack. A new value joins the one on top, and those on top join
// each other as soon as the tree allows. The merge puts all map tasks' partial results through the
// same steps, so it makes no difference where they were joined.
#pragma once

#include <cstdint>
#include <span>

#include "server/engine/mapreduce/run.h"

namespace treadle::engine {

// Its methods throw what the function raises.
class Combine {
 public:
  // `extended` is list if the function is a built-in sum, set if it is a union, or else null.
  Combine(py::object function, PyTypeObject* extended, FoldTree tree)
      : function_(std::move(function)), extended_(extended), tree_(tree) {}

  void SetFunction(py::object function) { function_ = std::move(function); }

  py::object operator()(py::object a, py::object b) const;

  // The value's stamp is the last of `range`.
  void Add(Run& run, Group& group, py::object value, const StampRange& range) const;
  // Joins all that can be joined, given that the group's next value would have the stamp `next`.
  void Collapse(Run& run, Group& group, const StampRange& range, Stamp next) const;
  // Uses up `values`, of which there are some, sorted by their stamps.
  py::object FoldAll(std::span<Run::Value> values) const;

 private:
  // Whether the function is a built-in that appends `b` to a list, or unites two sets. Then the
  // grouping cannot matter, and it can work in place.
  bool Extends(py::handle a, py::handle b) const {
    return Py_IS_TYPE(b.ptr(), extended_) && Py_IS_TYPE(a.ptr(), extended_);
  }
  void JoinTop(Run& run, Group& group) const;

  py::object function_;
  PyTypeObject* extended_;
  FoldTree tree_;
};

// Whether it is that of the module `operator`.
bool IsOperator(py::handle function, const char* name);
// Whether it is operator.add or operator.iadd.
bool IsAddition(py::handle function);

}  // namespace treadle::engine
