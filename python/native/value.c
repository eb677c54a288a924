#include "native.h"

PyObject *value_object(gimbal_value *handle, PyObject *lender) {
  Value *self = PyObject_New(Value, value_class.type);
  if (!self) {
    gimbal_value_free(handle);
    return NULL;
  }
  self->handle = handle;
  self->lender = Py_XNewRef(lender);
  self->was_lent = false;
  return (PyObject *)self;
}

static gimbal_error *wait_for_device(const gimbal_value *handle) {
  gimbal_memory memory;
  gimbal_error *error = NULL;
  if (gimbal_value_device_buffer(handle, &memory))
    WITHOUT_GIL(error = gimbal_memory_synchronize(&memory));
  return error;
}

static void value_release(PyObject *self) {
  // A borrower lets go once its work is queued, and the next run might be given this memory.
  if (((Value *)self)->was_lent) gimbal_error_free(wait_for_device(((Value *)self)->handle));
  gimbal_value_free(((Value *)self)->handle);
  Py_XDECREF(((Value *)self)->lender);
  object_free(self);
}

static gimbal_value *handle_of(PyObject *self) { return ((Value *)self)->handle; }

typedef struct {
  int64_t sizes[GIMBAL_MAX_RANK];
  size_t rank;
} Shape;

// A converter for PyArg_ParseTuple.
static int parse_shape(PyObject *tuple, Shape *shape) {
  Py_ssize_t rank = PyTuple_Size(tuple);
  if (rank > GIMBAL_MAX_RANK)
    PyErr_Format(PyExc_ValueError, "a tensor has %zd axes, but at most %d are supported", rank,
                 GIMBAL_MAX_RANK);
  for (Py_ssize_t axis = 0; axis < rank && !PyErr_Occurred(); axis++)
    shape->sizes[axis] = PyLong_AsLongLong(PyTuple_GetItem(tuple, axis));
  shape->rank = rank;
  return !PyErr_Occurred();
}

static PyObject *wrap(PyObject *unused, PyObject *arguments) {
  int type;
  Shape shape;
  PyObject *memory;
  if (!PyArg_ParseTuple(arguments, "iO&O!", &type, parse_shape, &shape, &PyMemoryView_Type,
                        &memory))
    return NULL;
  Py_buffer view;
  if (PyObject_GetBuffer(memory, &view, PyBUF_SIMPLE) < 0) return NULL;
  gimbal_value *handle;
  gimbal_error *error =
      gimbal_value_wrap(type, shape.sizes, shape.rank, view.buf, view.len, &handle);
  PyBuffer_Release(&view);
  return error ? raise_error(error) : value_object(handle, memory);
}

// None unless the object is an array that can be used as it lies.
static PyObject *borrow(PyObject *unused, PyObject *object) {
  Py_buffer view;
  gimbal_value *handle = array_borrow(object, &view);
  if (!handle) Py_RETURN_NONE;
  PyObject *memory = PyMemoryView_FromObject(object);
  PyBuffer_Release(&view);
  if (!memory) gimbal_value_free(handle);
  PyObject *value = memory ? value_object(handle, memory) : NULL;
  Py_XDECREF(memory);
  return value;
}

static PyObject *zeros(PyObject *unused, PyObject *arguments) {
  int type;
  Shape shape;
  if (!PyArg_ParseTuple(arguments, "iO&", &type, parse_shape, &shape)) return NULL;
  gimbal_value *handle;
  gimbal_error *error = gimbal_value_new(type, shape.sizes, shape.rank, &handle);
  return error ? raise_error(error) : value_object(handle, NULL);
}

static PyObject *new_on(PyObject *unused, PyObject *arguments) {
  gimbal_memory memory;
  int pinned, type;
  Shape shape;
  PyObject *address, *lender = NULL;
  if (!PyArg_ParseTuple(arguments, "(sip)iO&O|O", &memory.provider, &memory.device_id, &pinned,
                        &type, parse_shape, &shape, &address, &lender))
    return NULL;
  memory.pinned = pinned;
  void *buffer = PyLong_AsVoidPtr(address);
  if (PyErr_Occurred()) return NULL;
  gimbal_value *handle;
  gimbal_error *error =
      gimbal_value_new_on(&memory, type, shape.sizes, shape.rank, buffer, &handle);
  return error ? raise_error(error) : value_object(handle, lender);
}

static PyObject *copy_from(PyObject *self, PyObject *arguments) {
  Value *source;
  if (!PyArg_ParseTuple(arguments, "O!", value_class.type, &source)) return NULL;
  gimbal_error *error;
  WITHOUT_GIL(error = gimbal_value_copy(source->handle, handle_of(self)));
  return none_or_raise(error);
}

static PyObject *synchronize(PyObject *self, PyObject *unused) {
  return none_or_raise(wait_for_device(handle_of(self)));
}

static PyObject *sequence(PyObject *unused, PyObject *items) {
  Py_ssize_t count = PyTuple_Size(items);
  if (count < 0) return NULL;
  for (Py_ssize_t index = 0; index < count; index++)
    if (!Py_IS_TYPE(PyTuple_GetItem(items, index), value_class.type))
      return PyErr_Format(PyExc_TypeError, "item %zd is not a Value", index);

  const gimbal_value **handles = PyMem_New(const gimbal_value *, count);
  if (!handles) return PyErr_NoMemory();
  for (Py_ssize_t index = 0; index < count; index++)
    handles[index] = handle_of(PyTuple_GetItem(items, index));
  gimbal_value *handle;
  gimbal_error *error = gimbal_value_new_sequence(handles, count, &handle);
  PyMem_Free(handles);
  return error ? raise_error(error) : value_object(handle, items);
}

static PyObject *map(PyObject *unused, PyObject *arguments) {
  Value *keys, *values;
  if (!PyArg_ParseTuple(arguments, "O!O!", value_class.type, &keys, value_class.type, &values))
    return NULL;
  gimbal_value *handle;
  gimbal_error *error = gimbal_value_new_map(keys->handle, values->handle, &handle);
  return error ? raise_error(error) : value_object(handle, arguments);
}

static PyObject *sparse(PyObject *unused, PyObject *arguments) {
  Shape shape;
  Value *entries, *indices, *row_starts = NULL;
  if (!PyArg_ParseTuple(arguments, "O&O!O!|O!", parse_shape, &shape, value_class.type, &entries,
                        value_class.type, &indices, value_class.type, &row_starts))
    return NULL;
  gimbal_value *handle;
  gimbal_error *error =
      gimbal_value_new_sparse(gimbal_value_type(entries->handle), shape.sizes, shape.rank, &handle);
  if (!error)
    error = gimbal_value_set_entries(handle, entries->handle, indices->handle,
                                     row_starts ? row_starts->handle : NULL);
  if (error) gimbal_value_free(handle);
  return error ? raise_error(error) : value_object(handle, arguments);
}

static PyObject *empty_optional(PyObject *unused, PyObject *nothing) {
  gimbal_value *handle;
  gimbal_error *error = gimbal_value_new_empty_optional(&handle);
  return error ? raise_error(error) : value_object(handle, NULL);
}

static PyObject *set_string(PyObject *self, PyObject *arguments) {
  Py_ssize_t index, size;
  const char *bytes;
  if (!PyArg_ParseTuple(arguments, "ns#", &index, &bytes, &size)) return NULL;
  return none_or_raise(gimbal_value_set_string(handle_of(self), index, bytes, size));
}

static PyObject *strings(PyObject *self, PyObject *unused) {
  PyObject *list = PyList_New(0);
  const char *bytes;
  size_t size;
  for (size_t index = 0; list && (bytes = gimbal_value_string(handle_of(self), index, &size));
       index++)
    append_or_clear(&list, PyUnicode_DecodeUTF8(bytes, size, "replace"));
  return list;
}

static PyObject *items(PyObject *self, PyObject *unused) {
  PyObject *list = PyList_New(0);
  const gimbal_value *item;
  for (size_t index = 0; list && (item = gimbal_value_item(handle_of(self), index)); index++)
    append_or_clear(&list, value_object(gimbal_value_retain(item), ((Value *)self)->lender));
  return list;
}

PyObject *value_shape(const gimbal_value *handle) {
  size_t rank = gimbal_value_rank(handle);
  PyObject *shape = PyTuple_New(rank);
  for (size_t axis = 0; shape && axis < rank; axis++) {
    PyObject *size = PyLong_FromLongLong(gimbal_value_shape(handle)[axis]);
    if (!size || PyTuple_SetItem(shape, axis, size) < 0) Py_CLEAR(shape);
  }
  return shape;
}

static PyObject *get_shape(PyObject *self, void *unused) { return value_shape(handle_of(self)); }

static PyObject *get_kind(PyObject *self, void *unused) {
  return PyLong_FromLong(gimbal_value_kind(handle_of(self)));
}

static PyObject *get_type(PyObject *self, void *unused) {
  return PyLong_FromLong(gimbal_value_type(handle_of(self)));
}

static PyObject *get_address(PyObject *self, void *unused) {
  void *data = gimbal_value_data(handle_of(self));
  return PyLong_FromVoidPtr(
      data ? data : gimbal_value_device_buffer(handle_of(self), &(gimbal_memory){0}));
}

static PyObject *get_bytes(PyObject *self, void *unused) {
  return PyLong_FromSize_t(gimbal_value_bytes(handle_of(self)));
}

static PyObject *get_memory(PyObject *self, void *unused) {
  gimbal_memory memory;
  gimbal_value_device_buffer(handle_of(self), &memory);
  return Py_BuildValue("siN", memory.provider, memory.device_id, PyBool_FromLong(memory.pinned));
}

static int get_buffer(PyObject *self, Py_buffer *view, int flags) {
  static max_align_t no_elements;
  void *data = gimbal_value_data(handle_of(self));
  if (!data && gimbal_value_bytes(handle_of(self))) {
    view->obj = NULL;
    PyErr_SetString(PyExc_BufferError, "the value is in a device's memory");
    return -1;
  }
  PyObject *lender = ((Value *)self)->lender;
  Py_buffer lent = {0};
  if (lender && PyMemoryView_Check(lender) && PyObject_GetBuffer(lender, &lent, PyBUF_SIMPLE) < 0) {
    view->obj = NULL;
    return -1;
  }
  const bool readonly = lent.readonly;
  PyBuffer_Release(&lent);
  return PyBuffer_FillInfo(view, self, data ? data : &no_elements,
                           gimbal_value_bytes(handle_of(self)), readonly, flags);
}

static PyMethodDef methods[] = {
    {"wrap", wrap, METH_VARARGS | METH_STATIC},
    {"borrow", borrow, METH_O | METH_STATIC},
    {"zeros", zeros, METH_VARARGS | METH_STATIC},
    {"new_on", new_on, METH_VARARGS | METH_STATIC},
    {"copy_from", copy_from, METH_VARARGS},
    {"synchronize", synchronize, METH_NOARGS},
    {"sequence", sequence, METH_O | METH_STATIC},
    {"map", map, METH_VARARGS | METH_STATIC},
    {"sparse", sparse, METH_VARARGS | METH_STATIC},
    {"empty_optional", empty_optional, METH_NOARGS | METH_STATIC},
    {"set_string", set_string, METH_VARARGS},
    {"strings", strings, METH_NOARGS},
    {"items", items, METH_NOARGS},
    {"dicts", value_dicts, METH_NOARGS},
    {"to_dlpack", value_to_dlpack, METH_VARARGS},
    {"take_dlpack", take_dlpack, METH_O | METH_STATIC},
    {NULL},
};

static PyGetSetDef properties[] = {
    {"shape", get_shape},
    {"kind", get_kind},
    {"type", get_type},
    {"address", get_address},
    {"size_in_bytes", get_bytes},
    {"memory", get_memory},
    {NULL},
};

Class value_class = {
    CLASS_NAMED("Value"),     .size = sizeof(Value), .release = value_release,
    .get_buffer = get_buffer, .methods = methods,    .properties = properties,
};
