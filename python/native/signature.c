#include "native.h"

static PyObject *shape_object(const gimbal_port *port) {
  PyObject *shape = PyList_New(0);
  for (int axis = 0; shape && axis < gimbal_port_rank(port); axis++) {
    int64_t size = gimbal_port_size(port, axis);
    append_or_clear(&shape, size >= 0 ? PyLong_FromLongLong(size)
                                      : text_object(gimbal_port_symbol(port, axis)));
  }
  return shape;
}

static PyObject *port_object(const gimbal_port *port) {
  if (!port) Py_RETURN_NONE;
  const gimbal_kind kind = gimbal_port_is_sparse(port) ? GIMBAL_SPARSE : gimbal_port_kind(port);
  return Py_BuildValue("NiiNN", text_object(gimbal_port_name(port)), kind, gimbal_port_type(port),
                       shape_object(port), port_object(gimbal_port_element(port)));
}

static PyObject *side_object(const gimbal_signature *signature, gimbal_side side) {
  PyObject *ports = PyList_New(0);
  for (size_t index = 0; ports && index < gimbal_signature_count(signature, side); index++)
    append_or_clear(&ports, port_object(gimbal_signature_port(signature, side, index)));
  return ports;
}

PyObject *signature_object(const gimbal_signature *signature) {
  PyObject *fields = PyList_New(0);
  for (int field = GIMBAL_PRODUCER; fields && field <= GIMBAL_GRAPH_DESCRIPTION; field++)
    append_or_clear(&fields, text_object(gimbal_signature_field(signature, field)));

  PyObject *properties = PyList_New(0);
  const char *key, *value;
  for (size_t index = 0; properties && gimbal_signature_property(signature, index, &key, &value);
       index++)
    append_or_clear(&properties, Py_BuildValue("NN", text_object(key), text_object(value)));

  return Py_BuildValue("NNNNLN", side_object(signature, GIMBAL_INPUTS),
                       side_object(signature, GIMBAL_OUTPUTS),
                       side_object(signature, GIMBAL_OVERRIDABLE), fields,
                       (long long)gimbal_signature_version(signature), properties);
}
