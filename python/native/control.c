// Stops runs and loading: on request, and when a signal handler raises, as Ctrl-C does.
#include "native.h"

#include <time.h>

#include "platform/host.h"

typedef struct {
  PyObject base;
  gimbal_run_options *handle;
} Control;

static gimbal_run_options *default_options;

// The handler's exception stays pending on this thread until the run has ended.
static bool signal_handler_raised(void *unused) {
  // Handlers run on the main thread alone, so no other should wait for the GIL.
  if (!host_is_main_thread()) return false;
  PyGILState_STATE state = PyGILState_Ensure();
  bool raised = PyErr_Occurred() || PyErr_CheckSignals() < 0;
  PyGILState_Release(state);
  return raised;
}

// Loading asks for each node, and each wait for the GIL may take milliseconds.
bool loading_interrupted(void *unused) {
  static const double interval = 0.05;
  static _Thread_local double last_asked;
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  const double now = (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
  if (now - last_asked < interval) return false;
  last_asked = now;
  return signal_handler_raised(NULL);
}

static bool make_run_options(gimbal_run_options **options) {
  gimbal_error *error = gimbal_run_options_new(options);
  if (error) return raise_error(error);
  gimbal_run_options_poll(*options, signal_handler_raised, NULL);
  return true;
}

bool controls_prepare(void) { return make_run_options(&default_options); }

const gimbal_run_options *control_options(PyObject *control) {
  if (control == Py_None) return default_options;
  if (Py_IS_TYPE(control, control_class.type)) return ((Control *)control)->handle;
  PyErr_SetString(PyExc_TypeError, "expected a Control or None");
  return NULL;
}

static PyObject *control_create(PyTypeObject *class, PyObject *arguments, PyObject *keywords) {
  Control *self = (Control *)PyType_GenericAlloc(class, 0);
  if (self && !make_run_options(&self->handle)) Py_CLEAR(self);
  return (PyObject *)self;
}

static void control_release(PyObject *self) {
  gimbal_run_options_free(((Control *)self)->handle);
  object_free(self);
}

static PyObject *terminate(PyObject *self, PyObject *flag) {
  gimbal_run_options_terminate(((Control *)self)->handle, flag == Py_True);
  Py_RETURN_NONE;
}

static PyObject *profile(PyObject *self, PyObject *arguments) {
  const char *prefix;
  if (!PyArg_ParseTuple(arguments, "y", &prefix)) return NULL;
  return none_or_raise(gimbal_run_options_profile(((Control *)self)->handle, prefix));
}

static PyMethodDef methods[] = {
    {"terminate", terminate, METH_O}, {"profile", profile, METH_VARARGS}, {NULL}};

Class control_class = {
    CLASS_NAMED("Control"),     .size = sizeof(Control), .create = control_create,
    .release = control_release, .methods = methods,
};
