#include "gpu/device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(long) == 8 && sizeof(Arguments) + OPERAND_COUNT * sizeof(void *) <= 1024,
               "the host and every device agree on the arguments");

// The build lists each file of kernels/ as a name and a text.
extern const char *const kernel_files[][2];

typedef struct KnownKernel {
  Kernel kernel;
  KernelSource source;
  struct KnownKernel *next;
  char definitions[];
} KnownKernel;

bool queue_enter(Queue *queue, gimbal_failure *failure) {
  if (!driver_enter(queue->driver, failure)) return false;
  pthread_mutex_lock(&queue->mutex);
  if (queue->stream || stream_open(queue->driver, &queue->settings, &queue->stream, failure))
    return true;
  queue->stream = NULL;
  queue_leave(queue);
  return false;
}

void queue_leave(Queue *queue) {
  pthread_mutex_unlock(&queue->mutex);
  driver_leave(queue->driver);
}

static bool open_device(int id, Device **opened, gimbal_failure *failure) {
  Device *device = calloc(1, sizeof *device);
  if (!device) return report_no_memory(failure);
  if (!driver_open(id, &device->driver, &device->traits, failure)) {
    free(device);
    return false;
  }
  device->id = id;
  device->queue.driver = device->driver;
  pthread_mutex_init(&device->queue.mutex, NULL);
  pthread_mutex_init(&device->mutex, NULL);
  *opened = device;
  return true;
}

bool device_find(int id, Device **device, gimbal_failure *failure) {
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  static Device *devices;
  pthread_mutex_lock(&mutex);
  Device **link = &devices;
  while (*link && (*link)->id != id)
    link = &(*link)->next;
  const bool found = *link || open_device(id, link, failure);
  *device = *link;
  pthread_mutex_unlock(&mutex);
  return found;
}

static bool compile(Device *device, KernelSource source, Kernel *kernel, gimbal_failure *failure) {
  int file = 0;
  while (kernel_files[file][1] != source.body)
    file++;
  *kernel = (Kernel){.name = kernel_files[file][0], .most_threads = THREADS};
  char *text;
  if (asprintf(&text, "%s%s#define KERNEL_NAME %s\n#define STORAGE %u\n%s%s%s%s", arguments_source,
               dialect_source, kernel->name, source.storage,
               source.declarations ? source.declarations : "", source.definitions,
               source.support ? source.support : "", source.body) < 0)
    return report_no_memory(failure);
  const bool compiled = driver_compile(device->driver, text, kernel, failure);
  free(text);
  return compiled;
}

static bool find_kernel(Device *device, KernelSource source, Kernel *kernel,
                        gimbal_failure *failure) {
  for (const KnownKernel *known = device->kernels; known; known = known->next) {
    *kernel = known->kernel;
    if (known->source.body == source.body && known->source.support == source.support &&
        known->source.storage == source.storage && !strcmp(known->definitions, source.definitions))
      return true;
  }
  const size_t bytes = strlen(source.definitions) + 1;
  KnownKernel *added = malloc(sizeof *added + bytes);
  if (!added) return report_no_memory(failure);
  if (!compile(device, source, kernel, failure)) {
    free(added);
    return false;
  }
  *added = (KnownKernel){*kernel, source, device->kernels};
  memcpy(added->definitions, source.definitions, bytes);
  device->kernels = added;
  return true;
}

bool device_kernel(Device *device, KernelSource source, Kernel *kernel, gimbal_failure *failure) {
  pthread_mutex_lock(&device->mutex);
  const bool found = find_kernel(device, source, kernel, failure);
  pthread_mutex_unlock(&device->mutex);
  return found;
}
