#include "server/engine/isolation/class_hooks.h"

namespace treadle::engine {
namespace {

// Set once, while there is one thread.
struct ClassHooks {
  setattrofunc set_attribute = nullptr;
  PyGetSetDef members{};
  PyGetSetDef hooked_members{};
  PyObject* assign = nullptr;
  PyObject* resolve = nullptr;
  int watcher = 0;  // It only lends each class a flag.
} class_hooks;

bool IsHooked(PyObject* type) {
  return (reinterpret_cast<PyTypeObject*>(type)->tp_watched & (1U << class_hooks.watcher)) != 0;
}

int SetClassAttribute(PyObject* type, PyObject* name, PyObject* value) {
  if (!IsHooked(type)) return class_hooks.set_attribute(type, name, value);
  const py::object handled =
      Steal(PyObject_CallFunctionObjArgs(class_hooks.assign, type, name, value, nullptr));
  if (!handled) return -1;
  return handled.ptr() == Py_True ? 0 : class_hooks.set_attribute(type, name, value);
}

PyObject* GetClassMembers(PyObject* type, void* closure) {
  py::object members = Steal(class_hooks.members.get(type, closure));
  if (!members || !IsHooked(type)) return members.release().ptr();
  return PyObject_CallOneArg(class_hooks.resolve, members.ptr());
}

// Metaclasses have copies of the slot.
void ReplaceSlot(py::handle metaclass) {
  auto* type = reinterpret_cast<PyTypeObject*>(metaclass.ptr());
  if (type->tp_setattro == class_hooks.set_attribute) type->tp_setattro = SetClassAttribute;
  for (const py::handle derived :
       py::handle(&PyType_Type.ob_base.ob_base).attr("__subclasses__")(metaclass)) {
    ReplaceSlot(derived);
  }
}

void HookClasses(py::object assign, py::object resolve) {
  class_hooks.watcher = PyType_AddWatcher([](PyTypeObject*) { return 0; });
  if (class_hooks.watcher < 0) throw py::error_already_set();
  class_hooks.assign = assign.release().ptr();
  class_hooks.resolve = resolve.release().ptr();
  class_hooks.set_attribute = PyType_Type.tp_setattro;
  ReplaceSlot(&PyType_Type.ob_base.ob_base);

  const py::dict own = Own(PyType_GetDict(&PyType_Type));
  for (const char* name : {"__setattr__", "__delattr__"}) {
    reinterpret_cast<PyWrapperDescrObject*>(own[name].ptr())->d_wrapped =
        reinterpret_cast<void*>(SetClassAttribute);
  }
  PyGetSetDef*& members = reinterpret_cast<PyGetSetDescrObject*>(own["__dict__"].ptr())->d_getset;
  class_hooks.hooked_members = class_hooks.members = *members;
  class_hooks.hooked_members.get = GetClassMembers;
  members = &class_hooks.hooked_members;
}

}  // namespace

void DefineClassHooks(py::module_& module) {
  module.def("hook_classes", &HookClasses);
  module.def("hook_class", [](const py::type& type) {
    if (PyType_Watch(class_hooks.watcher, type.ptr()) < 0) throw py::error_already_set();
  });
  module.def("raw_members", [](const py::type& type) {
    return Own(class_hooks.members.get(type.ptr(), nullptr));
  });
  module.def("set_raw_member", [](const py::type& type, const py::str& name, py::handle value) {
    if (class_hooks.set_attribute(type.ptr(), name.ptr(), value.ptr()) < 0)
      throw py::error_already_set();
  });
}

}  // namespace treadle::engine
