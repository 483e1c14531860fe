// What our code uses of Python 3.14's C API, for 3.10 to 3.13. The build includes it first there.
// Those Pythons all have the GIL, which these count on.
#pragma once

#include <Python.h>
#include <structmember.h>

#include <cstdint>
#include <cstring>
#include <mutex>

// NOLINTBEGIN: the names and types are CPython's.

#if PY_VERSION_HEX < 0x030C0000
#define Py_T_OBJECT_EX T_OBJECT_EX
#define Py_READONLY READONLY

inline PyObject* PyErr_GetRaisedException() {
  PyObject *type = nullptr, *value = nullptr, *traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  if (type == nullptr) return nullptr;
  PyErr_NormalizeException(&type, &value, &traceback);
  if (traceback != nullptr) PyException_SetTraceback(value, traceback);
  Py_XDECREF(traceback);
  Py_DECREF(type);
  return value;
}

inline void PyErr_SetRaisedException(PyObject* value) {
  if (value == nullptr) return PyErr_Clear();
  PyErr_Restore(Py_NewRef(Py_TYPE(value)), value, PyException_GetTraceback(value));
}

inline int PyUnstable_Long_IsCompact(const PyLongObject* number) {
  return number->ob_base.ob_size >= -1 && number->ob_base.ob_size <= 1;
}

inline Py_ssize_t PyUnstable_Long_CompactValue(const PyLongObject* number) {
  return number->ob_base.ob_size == 0 ? 0 : number->ob_base.ob_size * number->ob_digit[0];
}

// A lookup gives the type a tag. Its name must be short and interned.
inline int PyUnstable_Type_AssignVersionTag(PyTypeObject* type) {
  static PyObject* name = nullptr;
  if (name == nullptr) name = PyUnicode_InternFromString("__class__");
  if (name != nullptr) _PyType_Lookup(type, name);
  return type->tp_version_tag != 0;
}
#endif

#if PY_VERSION_HEX < 0x030D0000
#define Py_ASNATIVEBYTES_NATIVE_ENDIAN 3
#define Py_CONSTANT_EMPTY_TUPLE 9
#define Py_IsFinalizing _Py_IsFinalizing

struct PyMutex {
  std::mutex mutex;
};

inline void PyMutex_Lock(PyMutex* it) {
  if (it->mutex.try_lock()) return;
  PyThreadState* const attached = PyGILState_Check() ? PyEval_SaveThread() : nullptr;
  it->mutex.lock();
  if (attached != nullptr) PyEval_RestoreThread(attached);
}

inline void PyMutex_Unlock(PyMutex* it) { it->mutex.unlock(); }

inline PyObject* Py_GetConstant(unsigned int /*only the empty tuple*/) { return PyTuple_New(0); }

inline PyObject* PyList_GetItemRef(PyObject* list, Py_ssize_t index) {
  return Py_XNewRef(PyList_GetItem(list, index));
}

inline int PyDict_GetItemRef(PyObject* dict, PyObject* key, PyObject** found) {
  *found = Py_XNewRef(PyDict_GetItemWithError(dict, key));
  return *found != nullptr ? 1 : PyErr_Occurred() != nullptr ? -1 : 0;
}

inline int PyObject_GetOptionalAttr(PyObject* object, PyObject* name, PyObject** found) {
  return _PyObject_LookupAttr(object, name, found);
}

inline int PyUnicode_EqualToUTF8(PyObject* text, const char* ascii) {
  return PyUnicode_CompareWithASCIIString(text, ascii) == 0;
}

inline PyObject* PyLong_FromNativeBytes(const void* bytes, size_t size, int /*native and signed*/) {
  return _PyLong_FromByteArray(static_cast<const unsigned char*>(bytes), size, PY_LITTLE_ENDIAN, 1);
}

// It only measures.
inline Py_ssize_t PyLong_AsNativeBytes(PyObject* number, std::nullptr_t, Py_ssize_t, int) {
  return (_PyLong_NumBits(number) / 8) + 1;
}
#endif

#if PY_VERSION_HEX < 0x030E0000
inline PyObject* PyLong_FromInt64(int64_t number) { return PyLong_FromLongLong(number); }

inline int PyUnstable_Object_IsUniquelyReferenced(PyObject* object) {
  return Py_REFCNT(object) == 1;
}

// Before 3.12 none is, but those that would be have very many references.
inline int PyUnstable_IsImmortal(PyObject* object) { return Py_REFCNT(object) >= 999'999'999; }
#endif

// NOLINTEND
