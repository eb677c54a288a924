// gimbal._native: the handles of gimbal.h as Python objects. _native.pyi describes them, and the
// Python files beside it build ONNX Runtime's interface on top. Only Python's limited API is used,
// so that one build serves every release from 3.11 on.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <string.h>

#include "gimbal.h"

// The headers of 3.12 and 3.13 leave out the reference, which 3.11 still counts.
#undef Py_RETURN_NONE
#define Py_RETURN_NONE return Py_NewRef(Py_None)

typedef struct {
  PyObject base;
  gimbal_value *handle;
  PyObject *lender; // Keeps borrowed memory alive; may be NULL
  bool was_lent;    // Through DLPack
} Value;

typedef struct {
  PyObject base;
  gimbal_model *handle;
  PyObject *supplies; // Keeps their memory alive; may be NULL
} Model;

typedef struct {
  PyObject base;
  gimbal_options *handle;
  PyObject *logger;
  PyObject *cancellation; // A bytearray whose only byte stops loading; may be NULL
  PyObject *operators;    // Keeps what the custom operators need; may be NULL
} Options;

typedef struct {
  PyObject base;
  gimbal_threads *handle;
} Threads;

// A class of the module. Without `create`, Python code cannot make an instance.
typedef struct {
  const char *name;
  int size;
  PyObject *(*create)(PyTypeObject *class, PyObject *arguments, PyObject *keywords);
  void (*release)(PyObject *self); // Ends with object_free
  int (*get_buffer)(PyObject *self, Py_buffer *view, int flags);
  PyMethodDef *methods;
  PyGetSetDef *properties;
  PyTypeObject *type; // Made from the rest when the module is imported
} Class;

extern Class value_class, model_class, options_class, session_class, control_class, threads_class,
    axes_class;

#define CLASS_NAMED(short_name) .name = "gimbal._native." short_name

// Evaluates `call` while other Python threads run.
#define WITHOUT_GIL(call)                                                                          \
  do {                                                                                             \
    PyThreadState *thread_state = PyEval_SaveThread();                                             \
    call;                                                                                          \
    PyEval_RestoreThread(thread_state);                                                            \
  } while (0)

void object_free(PyObject *self);
// Takes over the reference to `object`, and drops the one in `place`. Either may be NULL.
void replace_object(PyObject **place, PyObject *object);
// Frees the error, raises the matching exception unless one is pending, and returns NULL.
PyObject *raise_error(gimbal_error *error);
PyObject *none_or_raise(gimbal_error *error);
// Bytes that are not UTF-8 become replacement characters. NULL becomes None.
PyObject *text_object(const char *text);
// Appends `item` and drops the reference to it. If that fails, or `item` is NULL, so does `*list`.
void append_or_clear(PyObject **list, PyObject *item);

// These take over the handle, also when they fail.
PyObject *value_object(gimbal_value *handle, PyObject *lender);
PyObject *model_object(gimbal_model *handle);

// A gimbal_logger, whose `logger` is a Python function.
void forward_log(void *logger, int level, const char *message);
PyObject *operators_register(PyObject *module, PyObject *arguments);
PyObject *options_add_operators(PyObject *self, PyObject *arguments);

PyObject *read_adapter(PyObject *module, PyObject *arguments);
PyObject *signature_object(const gimbal_signature *signature);

gimbal_axes_options *axes_handle(PyObject *self);
// A model and a report's texts. Takes over the handles, either of which may be NULL.
PyObject *axes_outcome(gimbal_error *error, gimbal_model *model, gimbal_report *report);
PyObject *axes_quantize(PyObject *self, PyObject *arguments);
PyObject *axes_compare(PyObject *self, PyObject *arguments);

bool arrays_import(void);
// Borrows the memory of a NumPy array that needs no conversion; the caller releases `view` after
// the value. For any other object, gives NULL and raises nothing.
gimbal_value *array_borrow(PyObject *object, Py_buffer *view);
// An array over the value's memory if NumPy has its type, or else what `decode` makes of it.
PyObject *array_or_decoded(Value *value, PyObject *decode);
PyObject *value_shape(const gimbal_value *handle);

// Methods of Value, which _native.pyi describes.
PyObject *value_dicts(PyObject *self, PyObject *unused);
PyObject *value_to_dlpack(PyObject *self, PyObject *arguments);
PyObject *take_dlpack(PyObject *unused, PyObject *capsule);

bool controls_prepare(void);
// For gimbal_options_poll: whether a signal handler has raised, as that of Ctrl-C does.
bool loading_interrupted(void *unused);
// The run options behind a Control or None; NULL with an exception for anything else.
const gimbal_run_options *control_options(PyObject *control);
