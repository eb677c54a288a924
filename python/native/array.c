// Passes NumPy arrays in and out without copies. The buffer protocol is enough for that, and ties
// the module to no version of NumPy.
#include "native.h"

// NumPy prefers `long` to any other type of its size, which on Windows is 32 bits.
enum { LONG_IS_WIDE = sizeof(long) == sizeof(int64_t) };

// A character of the buffer protocol's formats, which NumPy also takes as the name of a type.
static const struct {
  char format;
  gimbal_type type;
} formats[] = {
    {'f', GIMBAL_FLOAT},
    {LONG_IS_WIDE ? 'l' : 'q', GIMBAL_INT64},
    {LONG_IS_WIDE ? 'i' : 'l', GIMBAL_INT32},
    {'B', GIMBAL_UINT8},
    {'b', GIMBAL_INT8},
    {'?', GIMBAL_BOOL},
    {'e', GIMBAL_FLOAT16},
    {'d', GIMBAL_DOUBLE},
    {'h', GIMBAL_INT16},
    {'H', GIMBAL_UINT16},
    {LONG_IS_WIDE ? 'I' : 'L', GIMBAL_UINT32},
    {LONG_IS_WIDE ? 'L' : 'Q', GIMBAL_UINT64},
};
enum { FORMAT_COUNT = sizeof formats / sizeof formats[0] };

static PyObject *array_class;
static PyObject *dtypes[FORMAT_COUNT];

bool arrays_import(void) {
  PyObject *numpy = PyImport_ImportModule("numpy");
  if (!numpy) return false;
  array_class = PyObject_GetAttrString(numpy, "ndarray");
  for (int index = 0; index < FORMAT_COUNT && !PyErr_Occurred(); index++)
    dtypes[index] = PyObject_CallMethod(numpy, "dtype", "C", formats[index].format);
  Py_DECREF(numpy);
  return !PyErr_Occurred();
}

static gimbal_type type_of_format(const char *format) {
  for (int index = 0; index < FORMAT_COUNT; index++)
    if (format[0] == formats[index].format && !format[1]) return formats[index].type;
  return GIMBAL_UNDEFINED;
}

gimbal_value *array_borrow(PyObject *object, Py_buffer *view) {
  if ((PyObject *)Py_TYPE(object) != array_class) return NULL;
  if (PyObject_GetBuffer(object, view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) < 0) {
    PyErr_Clear();
    return NULL;
  }
  gimbal_value *value = NULL;
  gimbal_type type = type_of_format(view->format);
  if (type)
    gimbal_error_free(
        gimbal_value_wrap(type, view->shape, view->ndim, view->buf, view->len, &value));
  if (!value) PyBuffer_Release(view);
  return value;
}

PyObject *array_or_decoded(Value *value, PyObject *decode) {
  bool is_tensor = gimbal_value_kind(value->handle) == GIMBAL_TENSOR;
  gimbal_type type = is_tensor ? gimbal_value_type(value->handle) : GIMBAL_UNDEFINED;
  for (int index = 0; index < FORMAT_COUNT; index++) {
    if (formats[index].type != type) continue;
    PyObject *shape = value_shape(value->handle);
    if (!shape) return NULL;
    PyObject *array = PyObject_CallFunctionObjArgs(array_class, shape, dtypes[index], value, NULL);
    Py_DECREF(shape);
    return array;
  }
  return PyObject_CallFunctionObjArgs(decode, value, NULL);
}
