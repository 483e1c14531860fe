// Gives a built-in function or method another body in fibers. It changes the entry in the module's
// table of methods, so it also reaches the names and bound methods that code has taken before.
#include <array>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "server/engine/fibers/carrier_pool.h"
#include "server/engine/fibers/fiber.h"
#include "server/engine/fibers/module.h"
#include "server/engine/fibers/watch.h"
#include "server/engine/routines/binding.h"

namespace treadle::engine::fibers {
namespace {

// Each of Python's conventions passes up to five words, all in registers: so one type serves.
using Body = PyObject* (*)(PyObject * self, void*, void*, void*, void*);

struct Interception {
  PyMethodDef before;
  bool is_method = false;
  bool signals = false;
  bool closes = false;
  PyObject* original = nullptr;     // Calls `before`.
  PyObject* replacement = nullptr;  // May be null.
};

constexpr size_t kMaxInterceptions = 64;
std::array<Interception, kMaxInterceptions> interceptions;

PyObject* Replace(const Interception& it, PyObject* self, std::array<void*, 4> words) {
  absl::InlinedVector<PyObject*, 8> values{it.original};
  if (it.is_method) values.push_back(self);
  const int flags = it.before.ml_flags;
  if ((flags & METH_METHOD) != 0) std::shift_left(words.begin(), words.end(), 1);
  const bool has_keywords = (flags & METH_KEYWORDS) != 0;
  if ((flags & METH_FASTCALL) != 0) {
    auto* names = static_cast<PyObject*>(has_keywords ? words[2] : nullptr);
    const size_t named = names == nullptr ? 0 : PyTuple_GET_SIZE(names);
    auto* given = static_cast<PyObject**>(words[0]);
    values.insert(values.end(), given,
                  given + PyVectorcall_NARGS(reinterpret_cast<size_t>(words[1])) + named);
    return PyObject_Vectorcall(it.replacement, values.data(), values.size() - named, names);
  }
  auto* first = static_cast<PyObject*>(words[0]);
  if ((flags & METH_O) != 0) values.push_back(first);
  for (Py_ssize_t i = 0; (flags & METH_VARARGS) != 0 && i < PyTuple_GET_SIZE(first); ++i) {
    values.push_back(PyTuple_GET_ITEM(first, i));
  }
  return PyObject_VectorcallDict(it.replacement, values.data(), values.size(),
                                 static_cast<PyObject*>(has_keywords ? words[1] : nullptr));
}

[[gnu::noinline]] PyObject* Divert(const Interception& it, PyObject* self, void* a, void* b,
                                   void* c, void* d) {
  const int closing = it.closes ? PyObject_AsFileDescriptor(self) : -1;
  if (it.closes && closing < 0) PyErr_Clear();
  PyObject* result = it.replacement != nullptr && Fiber::Current() != nullptr
                         ? Replace(it, self, {a, b, c, d})
                         : reinterpret_cast<Body>(reinterpret_cast<void (*)()>(it.before.ml_meth))(
                               self, a, b, c, d);
  if (it.signals) Watch::Signal(self);
  if (closing >= 0) CarrierPool::NotifyClosed(closing);
  return result;
}

template <size_t... kNumbers>
constexpr std::array<Body, kMaxInterceptions> MakeBodies(std::index_sequence<kNumbers...> /*all*/) {
  return {[](PyObject* self, void* a, void* b, void* c, void* d) {
    return Divert(interceptions[kNumbers], self, a, b, c, d);
  }...};
}

// Only the import of treadle_engine.fibers.cooperation calls it.
py::object Intercept(const Arguments& arguments) {
  static constexpr auto kBodies = MakeBodies(std::make_index_sequence<kMaxInterceptions>());
  static size_t count = 0;
  const auto [builtin, replacement, signals, closes] =
      arguments.Bind({"builtin", "replacement", "signals", "closes"}, 3);
  const bool is_method = Py_IS_TYPE(builtin.ptr(), &PyMethodDescr_Type);
  if (!is_method && !PyCFunction_CheckExact(builtin.ptr())) {
    Throw(PyExc_TypeError, py::repr(builtin).cast<std::string>() + " is not built in");
  }
  PyMethodDef& entry = is_method ? *reinterpret_cast<PyMethodDescrObject*>(builtin.ptr())->d_method
                                 : *reinterpret_cast<PyCFunctionObject*>(builtin.ptr())->m_ml;
  Interception& it = interceptions.at(count);
  it = {.before = entry,
        .is_method = is_method,
        .signals = signals.ptr() == Py_True,
        .closes = closes.ptr() == Py_True};
  it.original = Own(is_method ? PyDescr_NewMethod(PyDescr_TYPE(builtin.ptr()), &it.before)
                              : PyCFunction_New(&it.before, PyCFunction_GET_SELF(builtin.ptr())))
                    .release()
                    .ptr();
  PyUnstable_Object_EnableDeferredRefcount(it.original);
  if (!replacement.is_none()) it.replacement = replacement.inc_ref().ptr();
  std::atomic_ref(entry.ml_meth).store(_PyCFunction_CAST(kBodies[count++]));
  return Borrow(it.original);
}

}  // namespace

void DefineInterception(py::module_& module) {
  DefineFunctions(module, {Method<&Intercept>("intercept")});
}

}  // namespace treadle::engine::fibers
