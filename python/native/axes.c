// The functions of gimbal_axes.h, as methods of their options.
#include "native.h"

typedef struct {
  PyObject base;
  gimbal_axes_options *handle;
} Axes;

gimbal_axes_options *axes_handle(PyObject *self) { return ((Axes *)self)->handle; }

static PyObject *axes_create(PyTypeObject *class, PyObject *arguments, PyObject *keywords) {
  Axes *self = (Axes *)PyType_GenericAlloc(class, 0);
  gimbal_error *error = self ? gimbal_axes_options_new(&self->handle) : NULL;
  if (self && !error) gimbal_axes_options_poll(self->handle, loading_interrupted, NULL);
  if (!error) return (PyObject *)self;
  Py_DECREF(self);
  return raise_error(error);
}

static void axes_release(PyObject *self) {
  gimbal_axes_options_free(axes_handle(self));
  object_free(self);
}

static PyObject *set(PyObject *self, PyObject *arguments) {
  int setting;
  long long value;
  if (!PyArg_ParseTuple(arguments, "iL", &setting, &value)) return NULL;
  return none_or_raise(gimbal_axes_options_set(axes_handle(self), setting, value));
}

static PyObject *batch_axis(PyObject *self, PyObject *arguments) {
  const char *input;
  int axis;
  if (!PyArg_ParseTuple(arguments, "si", &input, &axis)) return NULL;
  return none_or_raise(gimbal_axes_options_batch_axis(axes_handle(self), input, axis));
}

static PyObject *free_axis(PyObject *self, PyObject *arguments) {
  const char *input, *symbol;
  int axis;
  if (!PyArg_ParseTuple(arguments, "siz", &input, &axis, &symbol)) return NULL;
  return none_or_raise(gimbal_axes_options_axis(axes_handle(self), input, axis, symbol));
}

static PyObject *size(PyObject *self, PyObject *arguments) {
  const char *symbol;
  long long value;
  if (!PyArg_ParseTuple(arguments, "sL", &symbol, &value)) return NULL;
  return none_or_raise(gimbal_axes_options_size(axes_handle(self), symbol, value));
}

static PyObject *rows(PyObject *self, PyObject *arguments) {
  const char *input;
  PyObject *tuple;
  if (!PyArg_ParseTuple(arguments, "zO!", &input, &PyTuple_Type, &tuple)) return NULL;
  Py_ssize_t count = PyTuple_Size(tuple);
  int64_t *counts = PyMem_New(int64_t, count);
  if (!counts) return PyErr_NoMemory();
  for (Py_ssize_t index = 0; index < count && !PyErr_Occurred(); index++)
    counts[index] = PyLong_AsLongLong(PyTuple_GetItem(tuple, index));
  PyObject *result =
      PyErr_Occurred()
          ? NULL
          : none_or_raise(gimbal_axes_options_rows(axes_handle(self), input, counts, count));
  PyMem_Free(counts);
  return result;
}

// A converter for PyArg_Parse.
static int parse_model(PyObject *object, const gimbal_model **model) {
  if (!Py_IS_TYPE(object, model_class.type))
    return PyErr_Format(PyExc_TypeError, "expected a Model") != NULL;
  *model = ((Model *)object)->handle;
  return true;
}

PyObject *axes_outcome(gimbal_error *error, gimbal_model *model, gimbal_report *report) {
  if (error) return raise_error(error);
  PyObject *texts = report ? Py_BuildValue("zzz", gimbal_report_text(report, GIMBAL_TEXT),
                                           gimbal_report_text(report, GIMBAL_JSON),
                                           gimbal_report_text(report, GIMBAL_HTML))
                           : Py_NewRef(Py_None);
  gimbal_report_free(report);
  return Py_BuildValue("NN", model ? model_object(model) : Py_NewRef(Py_None), texts);
}

typedef gimbal_error *Look(const gimbal_model *, const gimbal_axes_options *, gimbal_report **);
typedef gimbal_error *Rewrite(const gimbal_model *, const gimbal_axes_options *, gimbal_model **,
                              gimbal_report **);

static PyObject *call_look(Look *look, PyObject *self, PyObject *object) {
  const gimbal_model *model = NULL;
  if (!parse_model(object, &model)) return NULL;
  gimbal_report *report;
  gimbal_error *error;
  WITHOUT_GIL(error = look(model, axes_handle(self), &report));
  return axes_outcome(error, NULL, report);
}

static PyObject *call_rewrite(Rewrite *rewrite, PyObject *self, PyObject *object) {
  const gimbal_model *model = NULL;
  if (!parse_model(object, &model)) return NULL;
  gimbal_model *result;
  gimbal_report *report = NULL;
  gimbal_error *error;
  WITHOUT_GIL(error = rewrite(model, axes_handle(self), &result, &report));
  return axes_outcome(error, result, report);
}

static gimbal_error *pin_without_report(const gimbal_model *model,
                                        const gimbal_axes_options *options, gimbal_model **pinned,
                                        gimbal_report **report) {
  return gimbal_model_pin(model, options, pinned);
}

static PyObject *inspect(PyObject *self, PyObject *model) {
  return call_look(gimbal_model_inspect, self, model);
}
static PyObject *check(PyObject *self, PyObject *model) {
  return call_look(gimbal_model_check, self, model);
}
static PyObject *infer(PyObject *self, PyObject *model) {
  return call_rewrite(gimbal_model_infer, self, model);
}
static PyObject *fix(PyObject *self, PyObject *model) {
  return call_rewrite(gimbal_model_fix, self, model);
}
static PyObject *pin(PyObject *self, PyObject *model) {
  return call_rewrite(pin_without_report, self, model);
}

static PyObject *probe(PyObject *self, PyObject *tuple) {
  Py_ssize_t count = PyTuple_Size(tuple), parsed = 0;
  const gimbal_model **models = PyMem_New(const gimbal_model *, count);
  if (!models) return PyErr_NoMemory();
  while (parsed < count && parse_model(PyTuple_GetItem(tuple, parsed), &models[parsed]))
    parsed++;
  PyObject *result = NULL;
  if (parsed == count) {
    gimbal_report *report;
    gimbal_error *error;
    WITHOUT_GIL(error = gimbal_models_probe(models, count, axes_handle(self), &report));
    result = axes_outcome(error, NULL, report);
  }
  PyMem_Free(models);
  return result;
}

static PyMethodDef methods[] = {
    {"set", set, METH_VARARGS},
    {"batch_axis", batch_axis, METH_VARARGS},
    {"axis", free_axis, METH_VARARGS},
    {"size", size, METH_VARARGS},
    {"rows", rows, METH_VARARGS},
    {"inspect", inspect, METH_O},
    {"check", check, METH_O},
    {"infer", infer, METH_O},
    {"fix", fix, METH_O},
    {"pin", pin, METH_O},
    {"probe", probe, METH_VARARGS},
    {"quantize", axes_quantize, METH_VARARGS},
    {"compare", axes_compare, METH_VARARGS},
    {NULL},
};

Class axes_class = {
    CLASS_NAMED("Axes"),     .size = sizeof(Axes), .create = axes_create,
    .release = axes_release, .methods = methods,
};
