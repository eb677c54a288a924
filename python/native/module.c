#include "native.h"

void object_free(PyObject *self) {
  PyObject *type = (PyObject *)Py_TYPE(self);
  PyObject_Free(self);
  Py_DECREF(type);
}

void replace_object(PyObject **place, PyObject *object) {
  PyObject *old = *place;
  *place = object;
  Py_XDECREF(old);
}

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
  const char *name;
  for (size_t index = 0; names && (name = name_at(index)); index++)
    append_or_clear(&names, text_object(name));
  return names;
}

static PyObject *usable_providers(PyObject *module, PyObject *unused) {
  return list_names(gimbal_provider_name);
}

static PyObject *known_providers(PyObject *module, PyObject *unused) {
  return list_names(gimbal_provider_known);
}

static PyMethodDef functions[] = {
    {"register_operators", operators_register, METH_VARARGS},
    {"read_adapter", read_adapter, METH_VARARGS},
    {"version", version, METH_NOARGS},
    {"usable_providers", usable_providers, METH_NOARGS},
    {"known_providers", known_providers, METH_NOARGS},
    {NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "gimbal._native", NULL, -1, functions};

static bool add_class(PyObject *module, Class *class) {
  const PyType_Slot members[] = {
      {Py_tp_new, (void *)class->create},
      {Py_tp_dealloc, (void *)class->release},
      {Py_bf_getbuffer, (void *)class->get_buffer},
      {Py_tp_methods, class->methods},
      {Py_tp_getset, class->properties},
  };
  enum { MEMBER_COUNT = sizeof members / sizeof members[0] };
  PyType_Slot slots[MEMBER_COUNT + 1] = {0};
  for (int index = 0, count = 0; index < MEMBER_COUNT; index++)
    if (members[index].pfunc) slots[count++] = members[index];
  const unsigned flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE |
                         (class->create ? 0 : Py_TPFLAGS_DISALLOW_INSTANTIATION);
  PyType_Spec spec = {
      .name = class->name, .basicsize = class->size, .flags = flags, .slots = slots};
  class->type = (PyTypeObject *)PyType_FromSpec(&spec);
  return class->type && PyModule_AddType(module, class->type) == 0;
}

PyMODINIT_FUNC PyInit__native(void) {
  if (!arrays_import() || !controls_prepare()) return NULL;
  PyObject *module = PyModule_Create(&definition);
  Class *classes[] = {&value_class,   &model_class,   &options_class, &session_class,
                      &control_class, &threads_class, &axes_class,    NULL};
  for (Class **next = classes; module && *next; next++)
    if (!add_class(module, *next)) Py_CLEAR(module);
  return module;
}
