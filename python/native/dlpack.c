// The capsules of DLPack, and who owns them. _dlpack.py knows what their numbers mean.
#include "native.h"

// DLPack's binary layouts: DLTensor, DLManagedTensor and DLManagedTensorVersioned.
typedef struct {
  void *data;
  int32_t device_type, device_id, rank;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;
  uint64_t byte_offset;
} Description;

typedef struct Legacy {
  Description tensor;
  void *owner;
  void (*deleter)(struct Legacy *self);
} Legacy;

typedef struct Versioned {
  uint32_t major, minor;
  void *owner;
  void (*deleter)(struct Versioned *self);
  uint64_t flags;
  Description tensor;
} Versioned;

enum { MAJOR_VERSION = 1, MINOR_VERSION = 1, READ_ONLY = 1 };

// A consumer renames a capsule, and from then on calls the deleter itself.
static const char legacy_name[] = "dltensor", versioned_name[] = "dltensor_versioned";
static const char used_legacy_name[] = "used_dltensor",
                  used_versioned_name[] = "used_dltensor_versioned";

static void release_capsule(PyObject *capsule) {
  PyObject *type, *pending, *traceback;
  PyErr_Fetch(&type, &pending, &traceback);
  if (PyCapsule_IsValid(capsule, legacy_name)) {
    Legacy *managed = PyCapsule_GetPointer(capsule, legacy_name);
    if (managed->deleter) managed->deleter(managed);
  } else if (PyCapsule_IsValid(capsule, versioned_name)) {
    Versioned *managed = PyCapsule_GetPointer(capsule, versioned_name);
    if (managed->deleter) managed->deleter(managed);
  }
  PyErr_Restore(type, pending, traceback);
}

// ---- Lending a value

typedef struct {
  union {
    Legacy legacy;
    Versioned versioned;
  };
  PyObject *value;
  int64_t shape[GIMBAL_MAX_RANK], strides[GIMBAL_MAX_RANK];
} Loan;

// Consumers call this on any thread, and may do so after Python has ended.
static void end_loan(Loan *loan) {
  if (!Py_IsInitialized()) return;
  const PyGILState_STATE state = PyGILState_Ensure();
  Py_DECREF(loan->value);
  PyMem_Free(loan);
  PyGILState_Release(state);
}

static void end_legacy_loan(Legacy *managed) { end_loan(managed->owner); }
static void end_versioned_loan(Versioned *managed) { end_loan(managed->owner); }

static void describe_axes(const gimbal_value *handle, Loan *loan, Description *tensor) {
  tensor->rank = (int32_t)gimbal_value_rank(handle);
  tensor->shape = loan->shape;
  tensor->strides = loan->strides;
  int64_t stride = 1;
  for (int axis = tensor->rank - 1; axis >= 0; axis--) {
    loan->shape[axis] = gimbal_value_shape(handle)[axis];
    loan->strides[axis] = stride;
    if (gimbal_value_count(handle)) stride *= loan->shape[axis];
  }
}

PyObject *value_to_dlpack(PyObject *self, PyObject *arguments) {
  const gimbal_value *handle = ((Value *)self)->handle;
  Description tensor = {.data = gimbal_value_data(handle), .lanes = 1};
  int is_versioned, is_read_only;
  if (!PyArg_ParseTuple(arguments, "(ii)(bb)pp", &tensor.device_type, &tensor.device_id,
                        &tensor.code, &tensor.bits, &is_versioned, &is_read_only))
    return NULL;
  if (!tensor.data) tensor.data = gimbal_value_device_buffer(handle, &(gimbal_memory){0});
  Loan *loan = PyMem_Malloc(sizeof *loan);
  if (!loan) return PyErr_NoMemory();
  loan->value = Py_NewRef(self);
  ((Value *)self)->was_lent = true;
  describe_axes(handle, loan, &tensor);
  if (is_versioned)
    loan->versioned = (Versioned){.major = MAJOR_VERSION,
                                  .minor = MINOR_VERSION,
                                  .owner = loan,
                                  .deleter = end_versioned_loan,
                                  .flags = is_read_only ? READ_ONLY : 0,
                                  .tensor = tensor};
  else
    loan->legacy = (Legacy){tensor, loan, end_legacy_loan};
  PyObject *capsule =
      PyCapsule_New(loan, is_versioned ? versioned_name : legacy_name, release_capsule);
  if (!capsule) end_loan(loan);
  return capsule;
}

// ---- Taking another's tensor

static PyObject *list_of(const int64_t *numbers, int count) {
  PyObject *list = PyList_New(0);
  for (int index = 0; list && numbers && index < count; index++)
    append_or_clear(&list, PyLong_FromLongLong(numbers[index]));
  return list;
}

PyObject *take_dlpack(PyObject *unused, PyObject *capsule) {
  const bool is_versioned = PyCapsule_IsValid(capsule, versioned_name);
  const char *name = is_versioned ? versioned_name : legacy_name;
  if (!PyCapsule_IsValid(capsule, name))
    return PyErr_Format(PyExc_TypeError, "expected a tensor or an unused DLPack capsule, not %R",
                        capsule);
  void *managed = PyCapsule_GetPointer(capsule, name);
  const Versioned *versioned = is_versioned ? managed : NULL;
  if (versioned && versioned->major != MAJOR_VERSION)
    return PyErr_Format(PyExc_BufferError, "the capsule is of DLPack %u, but only %d is known",
                        (unsigned)versioned->major, MAJOR_VERSION);
  const Description *tensor = versioned ? &versioned->tensor : &((Legacy *)managed)->tensor;
  PyObject *owner = PyCapsule_New(managed, name, release_capsule);
  if (!owner) return NULL;
  PyCapsule_SetName(capsule, is_versioned ? used_versioned_name : used_legacy_name);
  return Py_BuildValue("NNK(ii)(ii)iNNN", owner, PyLong_FromVoidPtr(tensor->data),
                       (unsigned long long)tensor->byte_offset, tensor->device_type,
                       tensor->device_id, tensor->code, tensor->bits, tensor->lanes,
                       list_of(tensor->shape, tensor->rank), list_of(tensor->strides, tensor->rank),
                       PyBool_FromLong(versioned && versioned->flags & READ_ONLY));
}
