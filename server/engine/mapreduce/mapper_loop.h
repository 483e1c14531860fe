// Calls a mapper on consecutive items, and hands over its pairs. The loop is pairs.drive(),
// in Python: the interpreter calls a function and resumes a generator in place, where C must enter
// it anew each time.
#pragma once

#include <array>
#include <exception>
#include <span>

#include "absl/cleanup/cleanup.h"
#include "server/engine/mapreduce/general_key.h"

namespace treadle::engine {

// `Receiver` has two methods, either of which may throw:
//   py::handle NextItem();
//     Null to end the loop.
//   void Take(PyObject* key, PyObject*& value, bool is_alone);
//     If the pair is alone, the mapper has not kept it, and its value may be replaced.
template <typename Receiver>
class MapperLoop {
 public:
  MapperLoop(Receiver& receiver, py::object mapper)
      : receiver_(receiver), mapper_(std::move(mapper)) {
    static PyMethodDef unpack{"unpack", Guarded<&MapperLoop::Unpack>, METH_O};
    static PyMethodDef emit{"emit", Guarded<&MapperLoop::Emit>, METH_O};
    self_ = Own(PyType_GenericAlloc(SelfType(), 0));
    unpack_ = Own(PyCFunction_New(&unpack, self_.ptr()));
    emit_ = Own(PyCFunction_New(&emit, self_.ptr()));
  }
  MapperLoop(const MapperLoop&) = delete;
  MapperLoop& operator=(const MapperLoop&) = delete;

  void SetMapper(py::object mapper) { mapper_ = std::move(mapper); }

  // Throws what the mapper or the receiver does.
  void Run() {
    // The user's code may keep the loop's frame, and with it `self_`.
    MapperLoop*& running = reinterpret_cast<Self*>(self_.ptr())->loop;
    running = this;
    const absl::Cleanup stop = [&running] { running = nullptr; };
    const std::array arguments{mapper_.ptr(), self_.ptr(), unpack_.ptr(), emit_.ptr()};
    if (PyObject* none =
            PyObject_Vectorcall(drive_.ptr(), arguments.data(), arguments.size(), nullptr)) {
      return Py_DECREF(none);
    }
    const py::object error = Own(PyErr_GetRaisedException());
    if (thrown_) std::rethrow_exception(std::exchange(thrown_, nullptr));
    // The first frame is none of the user's.
    if (const auto frames = Steal(PyException_GetTraceback(error.ptr()))) {
      PyException_SetTraceback(error.ptr(), py::object(frames.attr("tb_next")).ptr());
    }
    Raise(error);
  }

 private:
  // The iterator over the items, and the self of the two functions.
  struct Self {
    PyObject base;
    MapperLoop* loop;
  };

  static PyTypeObject* SelfType() {
    PYBIND11_CONSTINIT static py::gil_safe_call_once_and_store<py::object> once;
    const auto make = [] {
      const iternextfunc next = [](PyObject* self) {
        return Guarded<&MapperLoop::NextItem>(self, nullptr);
      };
      std::array slots{PyType_Slot{Py_tp_iter, reinterpret_cast<void*>(PyObject_SelfIter)},
                       PyType_Slot{Py_tp_iternext, reinterpret_cast<void*>(next)}, PyType_Slot{}};
      PyType_Spec spec{
          .name = "treadle_engine.Items", .basicsize = sizeof(Self), .slots = slots.data()};
      return Own(PyType_FromSpec(&spec));
    };
    return reinterpret_cast<PyTypeObject*>(
        once.call_once_and_store_result(make).get_stored().ptr());
  }

  // Python unwinds with a placeholder for what C++ has thrown.
  template <PyObject* (MapperLoop::*kMethod)(PyObject*)>
  static PyObject* Guarded(PyObject* self, PyObject* argument) {
    MapperLoop* loop = reinterpret_cast<Self*>(self)->loop;
    if (loop == nullptr) [[unlikely]] {
      return PyErr_Format(PyExc_RuntimeError, "this mapper's loop has ended");
    }
    try {
      return (loop->*kMethod)(argument);
    } catch (const std::exception&) {
      loop->thrown_ = std::current_exception();
      PyErr_SetNone(PyExc_RuntimeError);
      return nullptr;
    }
  }

  PyObject* NextItem(PyObject* /*unused*/) { return Py_XNewRef(receiver_.NextItem().ptr()); }

  // Of what the mapper has returned, the pairs that are left for Python to iterate over.
  PyObject* Unpack(PyObject* returned) {
    if (PyGen_CheckExact(returned)) return Py_NewRef(returned);
    // Nothing can change these meanwhile.
    if ((PyTuple_CheckExact(returned) || PyList_CheckExact(returned)) && Py_REFCNT(returned) == 1) {
      for (PyObject* pair : std::span(PySequence_Fast_ITEMS(returned), Py_SIZE(returned))) {
        Take(pair, /*own_references=*/1);
      }
      return Py_GetConstant(Py_CONSTANT_EMPTY_TUPLE);
    }
    const PyTypeObject* type = Py_TYPE(returned);
    // Python's own checks, by abstract classes, would take microseconds.
    const bool is_usual = type->tp_iter != nullptr &&
                          (type->tp_flags & (Py_TPFLAGS_MAPPING | Py_TPFLAGS_UNICODE_SUBCLASS |
                                             Py_TPFLAGS_BYTES_SUBCLASS)) == 0;
    if (is_usual) return Py_NewRef(returned);
    return kPairs.Call("iterate_pairs", py::handle(returned)).release().ptr();
  }

  static bool IsPair(PyObject* it) { return PyTuple_CheckExact(it) && PyTuple_GET_SIZE(it) == 2; }

  [[gnu::always_inline]] PyObject* Emit(PyObject* pair) {
    // The loop's variable has one. Before 3.14, so has the stack from which it is passed.
    Take(pair, /*own_references=*/PY_MINOR_VERSION < 14 ? 2 : 1);
    return Py_NewRef(Py_None);
  }

  [[gnu::always_inline]] void Take(PyObject* pair, Py_ssize_t own_references) {
    if (!IsPair(pair)) [[unlikely]] {
      return TakeOther(pair);
    }
    receiver_.Take(PyTuple_GET_ITEM(pair, 0), PyTuple_GET_ITEM(pair, 1),
                   Py_REFCNT(pair) == own_references);
  }

  [[gnu::noinline]] void TakeOther(PyObject* emitted) {
    py::object pair = PyList_Check(emitted) || PyTuple_Check(emitted)
                          ? Own(PySequence_Tuple(emitted))
                          : py::object();
    if (!pair || !IsPair(pair.ptr())) pair = kPairs.Call("as_pair", py::handle(emitted));
    receiver_.Take(PyTuple_GET_ITEM(pair.ptr(), 0), PyTuple_GET_ITEM(pair.ptr(), 1), false);
  }

  Receiver& receiver_;
  py::object mapper_;
  const py::object drive_ = kPairs.Get("drive");
  py::object self_;
  py::object unpack_;
  py::object emit_;
  std::exception_ptr thrown_;
};

}  // namespace treadle::engine
