#include "server/lane/client/probes.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <string_view>

#include "server/lane/system.h"

namespace treadle::lane {
namespace {

namespace py = pybind11;

// Finding the folder takes a system call, which costs as much as a task. Python raises an audit
// event when it changes that or the environment, so between events the hash is kept for this long.
constexpr int64_t kHashKeptNs = 20'000;

std::atomic<int64_t> hash_expires_ns = 0;

int ForgetHash(const char* /*event*/, PyObject* /*arguments*/, void* /*unused*/) {
  if (hash_expires_ns.load(std::memory_order_relaxed) != 0) hash_expires_ns = 0;
  return 0;
}

// The C library keeps one string for each setting that it has seen, so addresses stand for
// contents.
size_t HashProcess() {
  const std::hash<std::string_view> hash;
  struct stat folder{};
  fstatat(AT_FDCWD, "", &folder, AT_EMPTY_PATH);
  size_t count = 0;
  char** const variables = environ;
  while (variables != nullptr && variables[count] != nullptr) ++count;
  return folder.st_ino ^ (folder.st_dev << 40U) ^
         hash({reinterpret_cast<const char*>(variables), count * sizeof(char*)});
}

// The event comes before its change, so another thread could compute a hash between the two. Each
// thread keeps its own, so that the one which makes the change always sees it.
PyObject* ProcessHash(PyObject* /*self*/, PyObject* /*unused*/) {
  static std::atomic<bool> is_hooked = false;
  if (!is_hooked && !is_hooked.exchange(true) && PySys_AddAuditHook(ForgetHash, nullptr) < 0) {
    return nullptr;
  }
  thread_local int64_t own_expiry_ns = 0;
  thread_local size_t own_hash = 0;
  if (const int64_t now = NowNs(); now >= own_expiry_ns || hash_expires_ns != own_expiry_ns) {
    hash_expires_ns = own_expiry_ns = now + kHashKeptNs;
    own_hash = HashProcess();
  }
  return PyLong_FromSize_t(own_hash);
}

PyObject* RawBytes(PyObject* /*self*/, PyObject* object) {
  const auto header = static_cast<Py_ssize_t>(sizeof(PyObject));
  return PyBytes_FromStringAndSize(reinterpret_cast<const char*>(object) + header,
                                   Py_TYPE(object)->tp_basicsize - header);
}

}  // namespace

bool ProbesHold(py::handle probes) {
  if (!PyTuple_Check(probes.ptr())) return false;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(probes.ptr()); i += 2) {
    PyObject* found = PyObject_CallNoArgs(PyTuple_GET_ITEM(probes.ptr(), i));
    PyObject* expected = PyTuple_GET_ITEM(probes.ptr(), i + 1);
    const int equal = found == nullptr ? -1 : PyObject_RichCompareBool(found, expected, Py_EQ);
    Py_XDECREF(found);
    if (equal < 0) PyErr_Clear();
    if (equal != 1) return false;
  }
  return true;
}

void DefineProbes(py::module_& module) {
  static std::array<PyMethodDef, 3> methods{
      {{"process_hash", ProcessHash, METH_NOARGS}, {"raw_bytes", RawBytes, METH_O}}};
  if (PyModule_AddFunctions(module.ptr(), methods.data()) < 0) throw py::error_already_set();
  module.def("probes_hold", &ProbesHold);
}

}  // namespace treadle::lane
