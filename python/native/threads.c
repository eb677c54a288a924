// Threads that several sessions share.
#include "native.h"

static PyObject *threads_create(PyTypeObject *class, PyObject *arguments, PyObject *keywords) {
  Options *options;
  if (!PyArg_ParseTuple(arguments, "O!", &options_class, &options)) return NULL;
  Threads *self = (Threads *)class->tp_alloc(class, 0);
  if (!self) return NULL;
  gimbal_error *error = gimbal_threads_new(options->handle, &self->handle);
  if (!error) return (PyObject *)self;
  Py_DECREF(self);
  return raise_error(error);
}

static void threads_release(PyObject *self) {
  gimbal_threads_free(((Threads *)self)->handle);
  PyObject_Free(self);
}

PyTypeObject threads_class = {
    CLASS_NAMED("Threads"),
    .tp_basicsize = sizeof(Threads),
    .tp_new = threads_create,
    .tp_dealloc = threads_release,
};
