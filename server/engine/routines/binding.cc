#include "server/engine/routines/binding.h"

#include <algorithm>
#include <cmath>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "server/engine/core/stop.h"

namespace treadle::engine {

void RestoreError() {
  try {
    throw;
  } catch (py::error_already_set& error) {
    // Not restore(), which formats the exception and its traceback first.
    PyErr_SetRaisedException(ValueOf(error).inc_ref().ptr());
  } catch (const py::builtin_exception& error) {
    error.set_error();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::system_error& error) {
    PyErr_SetObject(PyExc_OSError, py::make_tuple(error.code().value(), error.what()).ptr());
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
}

void ReportUnlessInterrupted() {
  py::object error = Steal(PyErr_GetRaisedException());
  if (py::isinstance(error, InterruptedType())) return;
  PyErr_SetRaisedException(error.release().ptr());
  PyErr_WriteUnraisable(nullptr);
}

concurrent::Deadline DeadlineIn(py::handle timeout) {
  if (timeout.is_none()) return concurrent::kNever;
  const double seconds = PyFloat_AsDouble(timeout.ptr());
  if (seconds == -1 && PyErr_Occurred() != nullptr) throw py::error_already_set();
  if (std::isnan(seconds)) Throw(PyExc_ValueError, "a time must be a number of seconds, not NaN");
  if (seconds <= 0) return concurrent::Deadline::min();
  return concurrent::Clock::now() + concurrent::Seconds(seconds);
}

void Arguments::Bind(std::span<const char* const> parameters, size_t required,
                     std::span<py::handle> bound) const {
  if (count_ > parameters.size()) {
    Throw(PyExc_TypeError,
          absl::StrCat("expected at most ", parameters.size(), " argument(s), got ", count_));
  }
  std::copy_n(values_, count_, bound.begin());
  for (Py_ssize_t i = 0; names_ != nullptr && i < PyTuple_GET_SIZE(names_); ++i) {
    PyObject* name = PyTuple_GET_ITEM(names_, i);
    const auto found = std::ranges::find_if(
        parameters, [&](const char* it) { return PyUnicode_EqualToUTF8(name, it) != 0; });
    if (found == parameters.end() || bound[found - parameters.begin()]) {
      PyErr_Format(PyExc_TypeError, "got an unexpected keyword argument %R", name);
      throw py::error_already_set();
    }
    bound[found - parameters.begin()] = values_[count_ + i];
  }
  for (size_t i = count_; i < bound.size(); ++i) {
    if (bound[i]) continue;
    if (i < required)
      Throw(PyExc_TypeError, absl::StrCat("missing the argument '", parameters[i], "'"));
    bound[i] = Py_None;
  }
}

void DefineFunctions(py::module_& module, std::vector<PyMethodDef> functions) {
  functions.push_back({});
  if (PyModule_AddFunctions(module.ptr(), (new std::vector(std::move(functions)))->data()) != 0) {
    throw py::error_already_set();
  }
}

}  // namespace treadle::engine
