#include "native.h"

typedef struct {
  PyObject base;
  gimbal_session *handle;
  PyObject *options; // Keeps the logger alive
} Session;

static PyObject *session_create(PyTypeObject *class, PyObject *arguments, PyObject *keywords) {
  Model *model;
  Options *options;
  if (!PyArg_ParseTuple(arguments, "O!O!", model_class.type, &model, options_class.type, &options))
    return NULL;
  Session *self = (Session *)PyType_GenericAlloc(class, 0);
  if (!self) return NULL;
  self->options = Py_NewRef((PyObject *)options);
  gimbal_error *error;
  WITHOUT_GIL(error = gimbal_session_new(model->handle, options->handle, &self->handle));
  if (!error) return (PyObject *)self;
  Py_DECREF(self);
  return raise_error(error);
}

static gimbal_session *handle_of(PyObject *self) { return ((Session *)self)->handle; }

static void session_release(PyObject *self) {
  gimbal_session_free(handle_of(self));
  Py_DECREF(((Session *)self)->options);
  object_free(self);
}

// What keeps an input or an output alive while other Python threads run.
typedef struct {
  PyObject *name, *value;
  Py_buffer view;
} Hold;

// One run's inputs, followed by its outputs.
typedef struct {
  size_t input_count, count;
  Hold *holds;
  const char **names;
  gimbal_value **values;
  size_t given_count; // The inputs that are not None, which come first
} Call;

static bool call_start(Call *call, size_t input_count, size_t output_count) {
  size_t count = input_count + output_count;
  Hold *holds = PyMem_Calloc(count, sizeof(Hold) + 2 * sizeof(void *));
  if (!holds) return PyErr_NoMemory();
  const char **names = (const char **)(holds + count);
  *call = (Call){input_count, count, holds, names, (gimbal_value **)(names + count)};
  return true;
}

static void call_end(Call *call) {
  for (size_t index = 0; index < call->count; index++) {
    gimbal_value_free(call->values[index]);
    PyBuffer_Release(&call->holds[index].view);
    Py_XDECREF(call->holds[index].name);
    Py_XDECREF(call->holds[index].value);
  }
  PyMem_Free(call->holds);
}

static bool set_name(Call *call, size_t index, PyObject *name) {
  call->holds[index].name = Py_NewRef(name);
  if (!PyUnicode_Check(name))
    return PyErr_Format(PyExc_TypeError, "a name must be a str, not %R", name);
  Py_ssize_t size;
  call->names[index] = PyUnicode_AsUTF8AndSize(name, &size);
  if (call->names[index] && strlen(call->names[index]) != (size_t)size)
    return PyErr_Format(PyExc_ValueError, "the name %R holds a zero byte", name);
  return call->names[index];
}

// Takes over the reference to `value`, which is NULL after an exception.
static bool set_value(Call *call, size_t index, PyObject *value) {
  replace_object(&call->holds[index].value, value);
  if (!value) return false;
  if (!Py_IS_TYPE(value, value_class.type))
    return PyErr_Format(PyExc_TypeError, "expected a Value");
  call->values[index] = gimbal_value_retain(((Value *)value)->handle);
  return true;
}

static bool set_inputs(Call *call, PyObject *feeds, PyObject *encode) {
  // `encode` lets other code run, so the dictionary is read first.
  PyObject *name, *object;
  Py_ssize_t position = 0;
  while (PyDict_Next(feeds, &position, &name, &object)) {
    if (object == Py_None) continue; // As if it were left out, even where the name is unknown
    if (!set_name(call, call->given_count, name)) return false;
    call->holds[call->given_count++].value = Py_NewRef(object);
  }
  for (size_t index = 0; index < call->given_count; index++) {
    Hold *hold = &call->holds[index];
    call->values[index] = array_borrow(hold->value, &hold->view);
    if (call->values[index]) continue;
    PyObject *value = Py_IS_TYPE(hold->value, value_class.type)
                          ? Py_NewRef(hold->value)
                          : PyObject_CallFunctionObjArgs(encode, hold->name, hold->value, NULL);
    if (!set_value(call, index, value)) return false;
  }
  return true;
}

static bool set_outputs(Call *call, PyObject *names, PyObject *buffers) {
  for (Py_ssize_t output = 0; output < PyTuple_Size(names); output++) {
    size_t index = call->input_count + output;
    if (!set_name(call, index, PyTuple_GetItem(names, output))) return false;
    if (output >= PyTuple_Size(buffers)) continue;
    PyObject *buffer = PyTuple_GetItem(buffers, output);
    if (buffer != Py_None && !set_value(call, index, Py_NewRef(buffer))) return false;
  }
  return true;
}

static PyObject *results_of(const Call *call, PyObject *decode) {
  PyObject *results = PyList_New(0);
  for (size_t index = call->input_count; results && index < call->count; index++) {
    PyObject *buffer = call->holds[index].value;
    PyObject *result =
        buffer ? Py_NewRef(buffer) : value_object(gimbal_value_retain(call->values[index]), NULL);
    if (result && decode != Py_None)
      replace_object(&result, array_or_decoded((Value *)result, decode));
    append_or_clear(&results, result);
  }
  return results;
}

static PyObject *run(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
  if (count != 6 || !PyTuple_Check(arguments[0]) || !PyTuple_Check(arguments[1]) ||
      !PyDict_Check(arguments[2]))
    return PyErr_Format(PyExc_TypeError, "expected two tuples, a dict and three more arguments");
  PyObject *names = arguments[0], *buffers = arguments[1], *feeds = arguments[2];
  PyObject *encode = arguments[4], *decode = arguments[5];
  const gimbal_run_options *options = control_options(arguments[3]);
  if (!options) return NULL;

  // No names stand for every output.
  size_t input_count = PyDict_Size(feeds), named = PyTuple_Size(names);
  size_t output_count =
      named ? named
            : gimbal_signature_count(gimbal_session_signature(handle_of(self)), GIMBAL_OUTPUTS);
  Call call = {0};
  PyObject *results = NULL;
  if (call_start(&call, input_count, output_count) && set_inputs(&call, feeds, encode) &&
      set_outputs(&call, names, buffers)) {
    gimbal_error *error;
    WITHOUT_GIL(error = gimbal_session_run(
                    handle_of(self), options, call.names, (const gimbal_value *const *)call.values,
                    call.given_count, named ? call.names + input_count : NULL,
                    call.values + input_count, output_count));
    if (error) raise_error(error);
    if (!PyErr_Occurred()) results = results_of(&call, decode);
  }
  call_end(&call);
  return results;
}

static PyObject *signature(PyObject *self, PyObject *unused) {
  return signature_object(gimbal_session_signature(handle_of(self)));
}

static PyObject *trim(PyObject *self, PyObject *unused) {
  gimbal_session_trim(handle_of(self));
  Py_RETURN_NONE;
}

static PyObject *end_profile(PyObject *self, PyObject *unused) {
  const char *path;
  gimbal_error *error;
  WITHOUT_GIL(error = gimbal_session_end_profile(handle_of(self), &path));
  return error ? raise_error(error) : PyUnicode_DecodeFSDefault(path);
}

static PyObject *placements(PyObject *self, PyObject *unused) {
  PyObject *list = PyList_New(0);
  gimbal_placement at;
  for (size_t index = 0; list && gimbal_session_placement(handle_of(self), index, &at); index++)
    append_or_clear(
        &list, Py_BuildValue("NNNNN", text_object(at.node), text_object(at.op_type),
                             text_object(at.provider), text_object(at.reason),
                             text_object(gimbal_session_placement_domain(handle_of(self), index))));
  return list;
}

static PyMethodDef methods[] = {
    {"run", (PyCFunction)(void (*)(void))run, METH_FASTCALL},
    {"signature", signature, METH_NOARGS},
    {"placements", placements, METH_NOARGS},
    {"trim", trim, METH_NOARGS},
    {"end_profile", end_profile, METH_NOARGS},
    {NULL},
};

Class session_class = {
    CLASS_NAMED("Session"),     .size = sizeof(Session), .create = session_create,
    .release = session_release, .methods = methods,
};
