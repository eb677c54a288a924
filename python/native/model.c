#include "native.h"

PyObject *model_object(gimbal_model *handle) {
  Model *self = (Model *)PyType_GenericAlloc(model_class.type, 0);
  if (self)
    self->handle = handle;
  else
    gimbal_model_free(handle);
  return (PyObject *)self;
}

static void model_release(PyObject *self) {
  gimbal_model_free(((Model *)self)->handle);
  Py_XDECREF(((Model *)self)->supplies);
  object_free(self);
}

// For PyMem_Free; NULL after an exception.
static gimbal_supply *parse_supplies(PyObject *tuple, Py_ssize_t count) {
  gimbal_supply *supplies = PyMem_New(gimbal_supply, count);
  if (!supplies) PyErr_NoMemory();
  for (Py_ssize_t index = 0; supplies && index < count; index++) {
    int kind;
    const char *name;
    Value *value;
    if (!PyArg_ParseTuple(PyTuple_GetItem(tuple, index), "iyO!", &kind, &name, value_class.type,
                          &value)) {
      PyMem_Free(supplies);
      return NULL;
    }
    supplies[index] = (gimbal_supply){(gimbal_supply_kind)kind, name, value->handle};
  }
  return supplies;
}

// `source` is the model's bytes, or its path if `size` is -1. `tuple` may be NULL.
static PyObject *read_model(const char *source, Py_ssize_t size, const char *folder,
                            PyObject *tuple) {
  const Py_ssize_t count = tuple ? PyTuple_Size(tuple) : 0;
  gimbal_supply *supplies = parse_supplies(tuple, count);
  if (!supplies) return NULL;
  if (!*folder) folder = NULL;
  gimbal_model *handle;
  gimbal_error *error;
  if (size < 0)
    WITHOUT_GIL(error = gimbal_model_load_supplied(source, folder, supplies, count, &handle));
  else
    WITHOUT_GIL(error =
                    gimbal_model_parse_supplied(source, size, folder, supplies, count, &handle));
  PyMem_Free(supplies);
  PyObject *model = error ? raise_error(error) : model_object(handle);
  if (model) ((Model *)model)->supplies = Py_XNewRef(tuple);
  return model;
}

static PyObject *load(PyObject *unused, PyObject *arguments) {
  const char *path, *folder = "";
  PyObject *supplies = NULL;
  if (!PyArg_ParseTuple(arguments, "y|yO!", &path, &folder, &PyTuple_Type, &supplies)) return NULL;
  return read_model(path, -1, folder, supplies);
}

static PyObject *parse(PyObject *unused, PyObject *arguments) {
  const char *bytes, *folder;
  Py_ssize_t size;
  PyObject *supplies = NULL;
  if (!PyArg_ParseTuple(arguments, "y#y|O!", &bytes, &size, &folder, &PyTuple_Type, &supplies))
    return NULL;
  return read_model(bytes, size, folder, supplies);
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
