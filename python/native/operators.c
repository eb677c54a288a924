// Libraries of custom operators. They are handed the function table of compat/, which is linked
// into this module, so that they work on the same engine as its sessions.
#include "native.h"

#include "custom_ops/operators.h"

// A capsule of this name holds session options, which never change.
static const char REGISTERED[] = "gimbal.registered_operators";
static const char APPLIED[] = "gimbal.applied_operators";

static PyObject *raise_status(OrtStatus *status) {
  PyObject *errors = PyImport_ImportModule("gimbal._errors");
  PyObject *exception = errors
                            ? PyObject_CallMethod(errors, "from_code", "IN", GetErrorCode(status),
                                                  text_object(GetErrorMessage(status)))
                            : NULL;
  if (exception) PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
  Py_XDECREF(exception);
  Py_XDECREF(errors);
  ReleaseStatus(status);
  return NULL;
}

// A copy of what is registered, or of the defaults for None, with the config entries that
// operators may read. NULL after an exception.
static OrtSessionOptions *copy_with_entries(PyObject *registered, PyObject *entries) {
  const bool is_first = registered == Py_None;
  const OrtSessionOptions *earlier = is_first ? NULL : PyCapsule_GetPointer(registered, REGISTERED);
  if (!is_first && !earlier) return NULL;
  OrtSessionOptions *options;
  OrtStatus *status =
      is_first ? CreateSessionOptions(&options) : CloneSessionOptions(earlier, &options);
  PyObject *key, *value;
  const char *key_text, *value_text;
  for (Py_ssize_t position = 0; !status && PyDict_Next(entries, &position, &key, &value);) {
    if (!PyArg_Parse(key, "s", &key_text) || !PyArg_Parse(value, "y", &value_text)) break;
    status = AddSessionConfigEntry(options, key_text, value_text);
  }
  if (status) raise_status(status);
  if (!PyErr_Occurred()) return options;
  ReleaseSessionOptions(options);
  return NULL;
}

static void release_registered(PyObject *capsule) {
  ReleaseSessionOptions(PyCapsule_GetPointer(capsule, REGISTERED));
}

PyObject *operators_register(PyObject *module, PyObject *arguments) {
  PyObject *registered, *entries;
  const char *path;
  if (!PyArg_ParseTuple(arguments, "OO!y", &registered, &PyDict_Type, &entries, &path)) return NULL;
  OrtSessionOptions *options = copy_with_entries(registered, entries);
  if (!options) return NULL;
  OrtStatus *status = register_library(options, path);
  PyObject *capsule =
      status ? raise_status(status) : PyCapsule_New(options, REGISTERED, release_registered);
  if (!capsule) ReleaseSessionOptions(options);
  return capsule;
}

// ---- For one session

typedef struct {
  OperatorHost host;
  Logger logger;
} Applied;

static void release_applied(PyObject *capsule) {
  Applied *applied = PyCapsule_GetPointer(capsule, APPLIED);
  ReleaseSessionOptions((OrtSessionOptions *)applied->host.options);
  PyMem_Free(applied);
}

static void log_for_operator(void *logger, Choice level, const char *category, const char *log_id,
                             const char *place, const char *message) {
  forward_log(logger, (int)level, message);
}

PyObject *options_add_operators(PyObject *self, PyObject *arguments) {
  Options *options = (Options *)self;
  PyObject *registered, *entries;
  int level;
  if (!PyArg_ParseTuple(arguments, "OO!i", &registered, &PyDict_Type, &entries, &level))
    return NULL;
  if (options->operators) return PyErr_Format(PyExc_ValueError, "the options have their operators");
  Applied *applied = PyMem_Calloc(1, sizeof *applied);
  if (!applied) return PyErr_NoMemory();
  options->operators = PyCapsule_New(applied, APPLIED, release_applied);
  if (!options->operators) {
    PyMem_Free(applied);
    return NULL;
  }
  applied->logger = (Logger){.level = level, .function = log_for_operator, .user = options->logger};
  applied->host = (OperatorHost){copy_with_entries(registered, entries), &applied->logger};
  if (!applied->host.options) return NULL;
  OrtStatus *status = apply_operators(&applied->host, options->handle);
  return status ? raise_status(status) : Py_NewRef(Py_None);
}
