#include "native.h"

PyObject *raise_error(gimbal_error *error) {
  PyObject *errors = PyErr_Occurred() ? NULL : PyImport_ImportModule("gimbal._errors");
  if (errors) {
    PyObject *exception = PyObject_CallMethod(errors, "from_native", "iN", gimbal_error_code(error),
                                              text_object(gimbal_error_message(error)));
    if (exception) PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
    Py_DECREF(errors);
  }
  gimbal_error_free(error);
  return NULL;
}

PyObject *none_or_raise(gimbal_error *error) {
  return error ? raise_error(error) : Py_NewRef(Py_None);
}

PyObject *text_object(const char *text) {
  return text ? PyUnicode_DecodeUTF8(text, strlen(text), "replace") : Py_NewRef(Py_None);
}

void append_or_clear(PyObject **list, PyObject *item) {
  if (!item || PyList_Append(*list, item) < 0) Py_CLEAR(*list);
  Py_XDECREF(item);
}

static PyObject *version(PyObject *module, PyObject *unused) {
  return text_object(gimbal_version());
}

static PyObject *list_names(const char *(*name_at)(size_t index)) {
  PyObject *names = PyList_New(0);
  for (size_t index = 0; names && name_at(index); index++)
    append_or_clear(&names, text_object(name_at(index)));
  return names;
}

static PyObject *usable_providers(PyObject *module, PyObject *unused) {
  return list_names(gimbal_provider_name);
}

static PyObject *known_providers(PyObject *module, PyObject *unused) {
  return list_names(gimbal_provider_known);
}

static PyMethodDef functions[] = {
    {"version", version, METH_NOARGS},
    {"usable_providers", usable_providers, METH_NOARGS},
    {"known_providers", known_providers, METH_NOARGS},
    {NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "gimbal._native", NULL, -1, functions};

PyMODINIT_FUNC PyInit__native(void) {
  if (!arrays_import() || !controls_prepare()) return NULL;
  PyObject *module = PyModule_Create(&definition);
  PyTypeObject *classes[] = {&value_class,   &model_class,   &options_class, &session_class,
                             &control_class, &threads_class, &axes_class,    NULL};
  for (PyTypeObject **next = classes; module && *next; next++)
    if (PyModule_AddType(module, *next) < 0) Py_CLEAR(module);
  return module;
}
