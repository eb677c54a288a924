#include "native.h"

PyObject *read_adapter(PyObject *module, PyObject *arguments) {
  const char *path, *name;
  if (!PyArg_ParseTuple(arguments, "y", &path)) return NULL;
  gimbal_adapter *adapter;
  gimbal_error *error;
  WITHOUT_GIL(error = gimbal_adapter_load(path, &adapter));
  if (error) return raise_error(error);
  PyObject *parameters = PyList_New(0);
  const gimbal_value *value;
  for (size_t index = 0; parameters && (value = gimbal_adapter_parameter(adapter, index, &name));
       index++)
    append_or_clear(&parameters, Py_BuildValue("NN", text_object(name),
                                               value_object(gimbal_value_retain(value), NULL)));
  int own, of_model;
  gimbal_adapter_versions(adapter, &own, &of_model);
  gimbal_adapter_free(adapter);
  return Py_BuildValue("Nii", parameters, own, of_model);
}
