// Threads that several sessions share.
#include "native.h"

static PyObject *threads_create(PyTypeObject *class, PyObject *arguments, PyObject *keywords) {
  Options *options;
  if (!PyArg_ParseTuple(arguments, "O!", options_class.type, &options)) return NULL;
  Threads *self = (Threads *)PyType_GenericAlloc(class, 0);
  if (!self) return NULL;
  gimbal_error *error = gimbal_threads_new(options->handle, &self->handle);
  if (!error) return (PyObject *)self;
  Py_DECREF(self);
  return raise_error(error);
}

static void threads_release(PyObject *self) {
  gimbal_threads_free(((Threads *)self)->handle);
  object_free(self);
}

Class threads_class = {
    CLASS_NAMED("Threads"),
    .size = sizeof(Threads),
    .create = threads_create,
    .release = threads_release,
};
