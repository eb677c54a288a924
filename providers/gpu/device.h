// A device as the whole process shares it, with the kernels that have been compiled for it.
#pragma once

#include <pthread.h>

#include "gpu/driver.h"
#include "kernel_texts.h" // NAME_source for each file of kernels/

// A stream, which threads take turns on.
typedef struct {
  Driver *driver;
  Settings settings;
  Stream *stream; // Opened on the first entry, since that takes device memory
  pthread_mutex_t mutex;
} Queue;

// Only an entry that succeeded is left.
bool queue_enter(Queue *queue, gimbal_failure *failure);
void queue_leave(Queue *queue);

typedef struct Device {
  Driver *driver;
  int id;
  DeviceTraits traits;
  Queue queue;           // For the sessions without one of their own
  pthread_mutex_t mutex; // For the kernels
  struct KnownKernel *kernels;
  struct Device *next;
} Device;

// Opens it the first time, and for good.
bool device_find(int id, Device **device, gimbal_failure *failure);

// A kernel's text, which has no sizes in it. The files come from kernels/.
typedef struct {
  const char *definitions;  // Text that the files expect
  const char *support;      // A file that it builds on, or NULL
  const char *body;         // Its own file
  const char *declarations; // The header of a struct that it has in `arguments.of.own`, or NULL
  unsigned storage;         // See STORAGE in dialect.cl. The planner sets it
} KernelSource;

// Compiles it the first time. The driver has been entered.
bool device_kernel(Device *device, KernelSource source, Kernel *kernel, gimbal_failure *failure);
