// The dicts of a classifier's probabilities, of which there is one for each row.
#include "native.h"

// The keys of the last map as Python objects, which the next will most likely have too.
typedef struct {
  const gimbal_value *handle;
  PyObject **objects;
  size_t count;
  PyObject *pattern; // A dict with those keys, since a copy need not grow or hash
} Keys;

static void keys_clear(Keys *keys) {
  for (size_t index = 0; index < keys->count; index++)
    Py_DECREF(keys->objects[index]);
  PyMem_Free(keys->objects);
  Py_XDECREF(keys->pattern);
  *keys = (Keys){0};
}

static PyObject *key_object(const gimbal_value *handle, size_t index) {
  size_t size;
  const char *bytes = gimbal_value_string(handle, index, &size);
  if (bytes) return PyUnicode_DecodeUTF8(bytes, (Py_ssize_t)size, "replace");
  int64_t number;
  memcpy(&number, (const char *)gimbal_value_data(handle) + index * sizeof number, sizeof number);
  return PyLong_FromLongLong(number);
}

static bool keys_read(Keys *keys, const gimbal_value *handle) {
  const size_t count = gimbal_value_count(handle);
  keys_clear(keys);
  keys->handle = handle;
  keys->objects = PyMem_New(PyObject *, count);
  if (!keys->objects) return PyErr_NoMemory();
  keys->pattern = PyDict_New();
  if (!keys->pattern) return false;
  while (keys->count < count) {
    PyObject *key = key_object(handle, keys->count);
    if (!key) return false;
    keys->objects[keys->count++] = key;
    if (PyDict_SetItem(keys->pattern, key, Py_None) < 0) return false;
  }
  return true;
}

static PyObject *dict_of(const gimbal_value *own, const gimbal_value *floats, Keys *keys) {
  if (own != keys->handle && !keys_read(keys, own)) return NULL;
  const char *values = gimbal_value_data(floats);
  PyObject *dict = PyDict_Copy(keys->pattern);
  for (size_t index = 0; dict && index < keys->count; index++) {
    float value;
    memcpy(&value, values + index * sizeof value, sizeof value);
    PyObject *number = PyFloat_FromDouble(value);
    if (!number || PyDict_SetItem(dict, keys->objects[index], number) < 0) Py_CLEAR(dict);
    Py_XDECREF(number);
  }
  return dict;
}

PyObject *value_dicts(PyObject *self, PyObject *unused) {
  const gimbal_value *sequence = ((Value *)self)->handle, *item;
  PyObject *list = PyList_New(0);
  Keys keys = {0};
  for (size_t index = 0; list && (item = gimbal_value_item(sequence, index)); index++) {
    const gimbal_value *values = gimbal_value_item(item, 1); // Only a map has items here.
    if (!values || gimbal_value_type(values) != GIMBAL_FLOAT) {
      replace_object(&list, Py_NewRef(Py_None));
      break;
    }
    append_or_clear(&list, dict_of(gimbal_value_item(item, 0), values, &keys));
  }
  keys_clear(&keys);
  return list;
}
