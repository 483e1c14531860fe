#include "server/engine/sharing/abc_cache.h"

#include <array>
#include <atomic>

namespace treadle::engine {
namespace {

// Kept for the engine's life.
struct {
  PyObject* check;
  PyObject* get_token;
  PyObject* metaclass;
  PyObject* class_name;
} abc_module;

// Python gives a class a new version whenever it changes, and never uses one twice. Zero is none.
struct AbcAnswer {
  uint32_t base_version = 0;
  uint32_t class_version = 0;
  uint64_t token = 0;  // It changes whenever a class is registered.
  bool is_instance = false;
};

uint32_t VersionOf(PyObject* type) {
  return std::atomic_ref(reinterpret_cast<PyTypeObject*>(type)->tp_version_tag).load();
}

PyObject* CheckInstance(PyObject* /*self*/, PyObject* const* arguments, Py_ssize_t count) {
  const auto ask = [&] { return PyObject_Vectorcall(abc_module.check, arguments, count, nullptr); };
  // Another metaclass may answer differently each time.
  if (count != 2 || reinterpret_cast<PyObject*>(Py_TYPE(arguments[0])) != abc_module.metaclass) {
    return ask();
  }
  const py::object type = Steal(PyObject_GetAttr(arguments[1], abc_module.class_name));
  if (!type) return nullptr;
  if (type.ptr() != reinterpret_cast<PyObject*>(Py_TYPE(arguments[1]))) return ask();  // A proxy.
  const py::object token = Steal(PyObject_CallNoArgs(abc_module.get_token));
  if (!token) return nullptr;

  AbcAnswer wanted{.base_version = VersionOf(arguments[0]),
                   .class_version = VersionOf(type.ptr()),
                   .token = PyLong_AsUnsignedLongLongMask(token.ptr())};
  if (wanted.base_version == 0 || wanted.class_version == 0) return ask();
  thread_local std::array<AbcAnswer, 127> answers;
  AbcAnswer& kept = answers[((31 * wanted.base_version) + wanted.class_version) % answers.size()];
  if (kept.base_version == wanted.base_version && kept.class_version == wanted.class_version &&
      kept.token == wanted.token) {
    return PyBool_FromLong(kept.is_instance ? 1 : 0);
  }
  PyObject* answer = ask();
  wanted.is_instance = answer == Py_True;
  if (answer == Py_True || answer == Py_False) kept = wanted;
  return answer;
}

}  // namespace

void InstallAbcCache() {
  const py::module_ abc = py::module_::import("abc");
  const auto keep = [&abc](const char* name) { return py::object(abc.attr(name)).release().ptr(); };
  abc_module = {.check = keep("_abc_instancecheck"),
                .get_token = keep("get_cache_token"),
                .metaclass = keep("ABCMeta"),
                .class_name = Own(PyUnicode_InternFromString("__class__")).release().ptr()};
  static PyMethodDef method{"_abc_instancecheck", _PyCFunction_CAST(CheckInstance), METH_FASTCALL};
  abc.attr(method.ml_name) = Own(PyCFunction_New(&method, nullptr));
}

}  // namespace treadle::engine
