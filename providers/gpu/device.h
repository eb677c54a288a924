// A device as the whole process shares it, with the kernels that have been compiled for it.
#pragma once

#include <pthread.h>

#include "gpu/driver.h"

typedef struct Device {
  Driver *driver;
  int id;
  DeviceTraits traits;
  pthread_mutex_t mutex;
  struct KnownKernel *kernels;
  struct Device *next;
} Device;

// Opens it the first time, and for good.
bool device_find(int id, Device **device, gimbal_failure *failure);

// Gives the driver to this thread alone. Only an entry that succeeded is left.
bool device_enter(Device *device, gimbal_failure *failure);
void device_leave(Device *device);

// The files of kernels/.
extern const char arguments_source[], dialect_source[], elementwise_source[], gather_source[],
    matrix_source[], move_source[], normalize_source[], patches_source[], planes_source[],
    reduce_source[], row_source[], softmax_source[], tile_source[];

// A kernel's text, in order: the definitions that it expects, a file that it builds on or NULL, and
// its own file. It has no sizes in it.
typedef struct {
  const char *definitions, *support, *body;
} KernelSource;

// Compiles it the first time. The device has been entered.
bool device_kernel(Device *device, KernelSource source, Kernel *kernel, gimbal_failure *failure);
