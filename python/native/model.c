#include "native.h"

PyObject *model_object(gimbal_model *handle) {
  Model *self = PyObject_New(Model, model_class.type);
  if (self)
    self->handle = handle;
  else
    gimbal_model_free(handle);
  return (PyObject *)self;
}

static void model_release(PyObject *self) {
  gimbal_model_free(((Model *)self)->handle);
  object_free(self);
}

static PyObject *load(PyObject *unused, PyObject *arguments) {
  const char *path, *folder = "";
  if (!PyArg_ParseTuple(arguments, "y|y", &path, &folder)) return NULL;
  gimbal_model *handle;
  gimbal_error *error;
  WITHOUT_GIL(error = gimbal_model_load_with_data(path, *folder ? folder : NULL, &handle));
  return error ? raise_error(error) : model_object(handle);
}

static PyObject *parse(PyObject *unused, PyObject *arguments) {
  const char *bytes, *folder;
  Py_ssize_t size;
  if (!PyArg_ParseTuple(arguments, "y#y", &bytes, &size, &folder)) return NULL;
  gimbal_model *handle;
  gimbal_error *error;
  WITHOUT_GIL(error = gimbal_model_parse(bytes, size, *folder ? folder : NULL, &handle));
  return error ? raise_error(error) : model_object(handle);
}

static PyObject *save(PyObject *self, PyObject *arguments) {
  const char *path;
  if (!PyArg_ParseTuple(arguments, "y", &path)) return NULL;
  gimbal_error *error;
  WITHOUT_GIL(error = gimbal_model_save(((Model *)self)->handle, path));
  return none_or_raise(error);
}

static PyObject *serialize(PyObject *self, PyObject *unused) {
  gimbal_value *bytes;
  gimbal_error *error;
  WITHOUT_GIL(error = gimbal_model_serialize(((Model *)self)->handle, &bytes));
  if (error) return raise_error(error);
  PyObject *copy = PyBytes_FromStringAndSize(gimbal_value_data(bytes), gimbal_value_bytes(bytes));
  gimbal_value_free(bytes);
  return copy;
}

static PyObject *data_files(PyObject *self, PyObject *unused) {
  PyObject *paths = PyList_New(0);
  const char *path;
  for (size_t index = 0; paths && (path = gimbal_model_data_file(((Model *)self)->handle, index));
       index++)
    append_or_clear(&paths, PyUnicode_DecodeFSDefault(path));
  return paths;
}

static PyObject *signature(PyObject *self, PyObject *unused) {
  return signature_object(gimbal_model_signature(((Model *)self)->handle));
}

static PyMethodDef methods[] = {
    {"signature", signature, METH_NOARGS},
    {"data_files", data_files, METH_NOARGS},
    {"load", load, METH_VARARGS | METH_STATIC},
    {"parse", parse, METH_VARARGS | METH_STATIC},
    {"save", save, METH_VARARGS},
    {"serialize", serialize, METH_NOARGS},
    {NULL},
};

Class model_class = {
    CLASS_NAMED("Model"),
    .size = sizeof(Model),
    .release = model_release,
    .methods = methods,
};
