#include "native.h"

void forward_log(void *logger, int level, const char *message) {
  PyGILState_STATE state = PyGILState_Ensure();
  // A KeyboardInterrupt may be waiting for the run to end.
  PyObject *type, *pending, *traceback;
  PyErr_Fetch(&type, &pending, &traceback);
  PyObject *result = PyObject_CallFunction(logger, "iN", level, text_object(message));
  if (!result) PyErr_WriteUnraisable(logger);
  Py_XDECREF(result);
  PyErr_Restore(type, pending, traceback);
  PyGILState_Release(state);
}

static bool is_cancelled(void *options) {
  PyObject *flag = ((Options *)options)->cancellation;
  return (flag && *(volatile char *)PyByteArray_AsString(flag)) || loading_interrupted(NULL);
}

static PyObject *options_create(PyTypeObject *class, PyObject *arguments, PyObject *keywords) {
  int level;
  PyObject *logger;
  if (!PyArg_ParseTuple(arguments, "iO", &level, &logger)) return NULL;
  Options *self = (Options *)PyType_GenericAlloc(class, 0);
  if (!self) return NULL;
  gimbal_error *error = gimbal_options_new(&self->handle);
  if (error) {
    Py_DECREF(self);
    return raise_error(error);
  }
  self->logger = Py_NewRef(logger);
  gimbal_options_log(self->handle, level, forward_log, logger);
  gimbal_options_poll(self->handle, is_cancelled, self);
  return (PyObject *)self;
}

static gimbal_options *handle_of(PyObject *self) { return ((Options *)self)->handle; }

static void options_release(PyObject *self) {
  gimbal_options_free(handle_of(self));
  Py_XDECREF(((Options *)self)->operators);
  Py_XDECREF(((Options *)self)->logger);
  Py_XDECREF(((Options *)self)->cancellation);
  object_free(self);
}

static PyObject *configure(PyObject *self, PyObject *arguments) {
  const char *key, *value;
  if (!PyArg_ParseTuple(arguments, "sy", &key, &value)) return NULL;
  return none_or_raise(gimbal_options_configure(handle_of(self), key, value));
}

static PyObject *cancel_by(PyObject *self, PyObject *arguments) {
  PyObject *flag;
  if (!PyArg_ParseTuple(arguments, "Y", &flag)) return NULL;
  replace_object(&((Options *)self)->cancellation, Py_NewRef(flag));
  Py_RETURN_NONE;
}

static PyObject *share_threads(PyObject *self, PyObject *arguments) {
  Threads *threads;
  if (!PyArg_ParseTuple(arguments, "O!", threads_class.type, &threads)) return NULL;
  gimbal_options_share_threads(handle_of(self), threads->handle);
  Py_RETURN_NONE;
}

static PyObject *pin_symbol(PyObject *self, PyObject *arguments) {
  const char *name;
  long long size;
  if (!PyArg_ParseTuple(arguments, "sL", &name, &size)) return NULL;
  return none_or_raise(gimbal_options_pin_symbol(handle_of(self), name, size));
}

static PyObject *pin_denotation(PyObject *self, PyObject *arguments) {
  const char *name;
  long long size;
  if (!PyArg_ParseTuple(arguments, "sL", &name, &size)) return NULL;
  return none_or_raise(gimbal_options_pin_denotation(handle_of(self), name, size));
}

static PyObject *profile(PyObject *self, PyObject *arguments) {
  const char *prefix;
  if (!PyArg_ParseTuple(arguments, "y", &prefix)) return NULL;
  return none_or_raise(gimbal_options_profile(handle_of(self), prefix));
}

static PyObject *add_provider(PyObject *self, PyObject *arguments) {
  const char *name;
  PyObject *settings, *key, *value;
  if (!PyArg_ParseTuple(arguments, "sO!", &name, &PyDict_Type, &settings)) return NULL;
  Py_ssize_t count = PyDict_Size(settings), position = 0;
  const char **keys = PyMem_New(const char *, 2 * count);
  if (!keys) return PyErr_NoMemory();
  const char **values = keys + count;
  bool parsed = true;
  for (int index = 0; parsed && PyDict_Next(settings, &position, &key, &value); index++)
    parsed = PyArg_Parse(key, "s", &keys[index]) && PyArg_Parse(value, "s", &values[index]);
  PyObject *result =
      parsed
          ? none_or_raise(gimbal_options_add_provider(handle_of(self), name, keys, values, count))
          : NULL;
  PyMem_Free(keys);
  return result;
}

static PyMethodDef methods[] = {
    {"configure", configure, METH_VARARGS},
    {"cancel_by", cancel_by, METH_VARARGS},
    {"share_threads", share_threads, METH_VARARGS},
    {"pin_symbol", pin_symbol, METH_VARARGS},
    {"pin_denotation", pin_denotation, METH_VARARGS},
    {"profile", profile, METH_VARARGS},
    {"add_provider", add_provider, METH_VARARGS},
    {"add_operators", options_add_operators, METH_VARARGS},
    {NULL},
};

Class options_class = {
    CLASS_NAMED("Options"),     .size = sizeof(Options), .create = options_create,
    .release = options_release, .methods = methods,
};
