// gimbal_model_quantize and gimbal_models_compare, as methods of the axes options.
#include "native.h"

typedef struct {
  PyObject *load, *progress;
  PyObject *is_wanted; // May be NULL
  PyObject *sample;    // The last one, whose values and name are borrowed
  Py_ssize_t input_count;
} Callbacks;

static bool retain_values(PyObject *tuple, Py_ssize_t count, gimbal_value **values) {
  bool fits = PyTuple_Size(tuple) == count;
  for (Py_ssize_t index = 0; fits && index < count; index++)
    fits = Py_IS_TYPE(PyTuple_GetItem(tuple, index), value_class.type);
  if (!fits) return PyErr_Format(PyExc_TypeError, "expected %zd Values", count) != NULL;
  for (Py_ssize_t index = 0; index < count; index++)
    values[index] = gimbal_value_retain(((Value *)PyTuple_GetItem(tuple, index))->handle);
  return true;
}

// An exception stays pending, and ends the quantization.
static const char *load_sample(void *user, size_t index, gimbal_value **inputs) {
  Callbacks *callbacks = user;
  const PyGILState_STATE state = PyGILState_Ensure();
  Py_CLEAR(callbacks->sample);
  if (!PyErr_Occurred())
    callbacks->sample = PyObject_CallFunction(callbacks->load, "n", (Py_ssize_t)index);
  const char *name = NULL;
  PyObject *values;
  const bool is_loaded =
      callbacks->sample &&
      PyArg_ParseTuple(callbacks->sample, "sO!", &name, &PyTuple_Type, &values) &&
      retain_values(values, callbacks->input_count, inputs);
  PyGILState_Release(state);
  return is_loaded ? name : NULL;
}

static void report_progress(void *user, const char *stage, size_t done, size_t total) {
  const Callbacks *callbacks = user;
  const PyGILState_STATE state = PyGILState_Ensure();
  if (!PyErr_Occurred())
    Py_XDECREF(PyObject_CallFunction(callbacks->progress, "snn", stage, (Py_ssize_t)done,
                                     (Py_ssize_t)total));
  PyGILState_Release(state);
}

static bool ask_if_wanted(void *user, const char *node, const char *op_type) {
  const Callbacks *callbacks = user;
  const PyGILState_STATE state = PyGILState_Ensure();
  PyObject *answer = PyErr_Occurred()
                         ? NULL
                         : PyObject_CallFunction(callbacks->is_wanted, "NN", text_object(node),
                                                 text_object(op_type));
  const bool is_wanted = answer == Py_True;
  Py_XDECREF(answer);
  PyGILState_Release(state);
  return is_wanted;
}

static gimbal_error *keep_float(gimbal_quantize_options *options, PyObject *names) {
  gimbal_error *error = NULL;
  for (Py_ssize_t index = 0; !error && !PyErr_Occurred() && index < PyTuple_Size(names); index++) {
    const char *name = PyUnicode_AsUTF8AndSize(PyTuple_GetItem(names, index), NULL);
    if (name) error = gimbal_quantize_options_keep_float(options, name);
  }
  return error;
}

static Py_ssize_t input_count(const Model *model) {
  return (Py_ssize_t)gimbal_signature_count(gimbal_model_signature(model->handle), GIMBAL_INPUTS);
}

PyObject *axes_quantize(PyObject *self, PyObject *arguments) {
  Model *model;
  int method, wants_report = true;
  double percentile;
  PyObject *kept, *folder;
  Py_ssize_t count;
  Callbacks callbacks = {0};
  if (!PyArg_ParseTuple(arguments, "O!idO!OnOO|Op", model_class.type, &model, &method, &percentile,
                        &PyTuple_Type, &kept, &folder, &count, &callbacks.load, &callbacks.progress,
                        &callbacks.is_wanted, &wants_report))
    return NULL;
  callbacks.input_count = input_count(model);
  gimbal_quantize_options *options;
  gimbal_model *quantized = NULL;
  gimbal_report *report = NULL;
  gimbal_error *error = gimbal_quantize_options_new(method, &options);
  if (!error) error = gimbal_quantize_options_percentile(options, percentile);
  if (!error) error = keep_float(options, kept);
  if (!error) gimbal_quantize_options_samples(options, count, load_sample, &callbacks);
  char *path;
  if (!error && !PyErr_Occurred() && folder != Py_None &&
      !PyBytes_AsStringAndSize(folder, &path, NULL))
    error = gimbal_quantize_options_folder(options, path);
  if (!error && !PyErr_Occurred()) {
    gimbal_quantize_options_progress(options, report_progress, &callbacks);
    if (callbacks.is_wanted) gimbal_quantize_options_filter(options, ask_if_wanted, &callbacks);
    WITHOUT_GIL(error = gimbal_model_quantize(model->handle, options, axes_handle(self), &quantized,
                                              wants_report ? &report : NULL));
  }
  gimbal_quantize_options_free(options);
  Py_XDECREF(callbacks.sample);
  if (error || !PyErr_Occurred()) return axes_outcome(error, quantized, report);
  gimbal_model_free(quantized);
  gimbal_report_free(report);
  return NULL;
}

PyObject *axes_compare(PyObject *self, PyObject *arguments) {
  Model *first, *second;
  PyObject *given;
  if (!PyArg_ParseTuple(arguments, "O!O!O!", model_class.type, &first, model_class.type, &second,
                        &PyTuple_Type, &given))
    return NULL;
  const Py_ssize_t count = input_count(first);
  gimbal_value **inputs = PyMem_Calloc(count + 1, sizeof *inputs);
  if (!inputs) return PyErr_NoMemory();
  PyObject *result = NULL;
  if (!PyTuple_Size(given) || retain_values(given, count, inputs)) {
    gimbal_report *report = NULL;
    gimbal_error *error = gimbal_model_make_inputs(first->handle, axes_handle(self), inputs, count);
    if (!error)
      WITHOUT_GIL(error =
                      gimbal_models_compare(first->handle, second->handle,
                                            (const gimbal_value *const *)inputs, count, &report));
    result = axes_outcome(error, NULL, report);
  }
  for (Py_ssize_t index = 0; index < count; index++)
    gimbal_value_free(inputs[index]);
  PyMem_Free(inputs);
  return result;
}
