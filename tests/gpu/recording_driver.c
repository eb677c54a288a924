// A driver for the GPU provider that runs nothing. It writes each kernel's source into the folder
// that RECORDED_KERNELS names, for the vendors' compilers to be tried on.
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/driver.h"

struct Driver {
  int kernel_count;
};

bool driver_open(int device_id, Driver **driver, DeviceTraits *traits, gimbal_failure *failure) {
  static Driver only;
  *driver = &only;
  traits->units = 2;
  return true;
}

bool driver_accept(Driver *driver, Settings *settings, gimbal_failure *failure) { return true; }
bool driver_enter(Driver *driver, gimbal_failure *failure) { return true; }
void driver_leave(Driver *driver) {}

bool driver_allocate(Driver *driver, size_t bytes, bool pinned, void **buffer,
                     gimbal_failure *failure) {
  *buffer = calloc(bytes, 1);
  return *buffer || report_no_memory(failure);
}

void driver_release(Driver *driver, void *buffer, bool pinned) { free(buffer); }

bool driver_synchronize(Driver *driver, gimbal_failure *failure) { return true; }

bool driver_compile(Driver *driver, const char *source, Kernel *kernel, gimbal_failure *failure) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%d.cl", getenv("RECORDED_KERNELS"), driver->kernel_count++);
  FILE *file = fopen(path, "w");
  if (!file) return report(failure, GIMBAL_FAILED, "cannot write %s", path);
  fputs(source, file);
  fclose(file);
  kernel->handle = driver;
  return true;
}

bool stream_open(Driver *driver, const Settings *settings, Stream **stream,
                 gimbal_failure *failure) {
  *stream = (Stream *)driver;
  return true;
}

void stream_close(Stream *stream) {}

bool stream_copy(Stream *stream, Address target, Address source, size_t bytes,
                 gimbal_direction direction, gimbal_failure *failure) {
  memcpy(pointer_to(target), pointer_to(source), bytes);
  return true;
}

bool stream_launch(Stream *stream, void *kernel, int groups, int threads, Arguments *arguments,
                   void *buffers[OPERAND_COUNT], gimbal_failure *failure) {
  return true;
}

bool stream_finish(Stream *stream, gimbal_failure *failure) { return true; }
