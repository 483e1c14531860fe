// A Python extension that does not declare itself free-threaded.
#include <Python.h>

namespace {

PyModuleDef definition{.m_base = PyModuleDef_HEAD_INIT, .m_name = "needs_gil"};

}  // namespace

PyMODINIT_FUNC PyInit_needs_gil() { return PyModuleDef_Init(&definition); }
