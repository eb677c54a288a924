// What the provider asks of every vendor. Each plug-in links one implementation.
//
// A driver is one device, and lasts as long as the process. Apart from driver_open and
// driver_accept, a call comes between driver_enter and driver_leave, which may nest. Any threads
// may call a driver at once, but only one at a time calls a stream.
#pragma once

#include "common/plugin.h"
#include "gpu/kernels/arguments.h"

typedef struct Driver Driver;

typedef struct {
  int units; // How many groups of threads it takes to keep the device busy
  bool is_cpu;
  bool has_handles; // A buffer is not an address
} DeviceTraits;

// What a session's options ask for, and what the driver makes of them.
typedef struct {
  void *stream; // The caller's, or NULL
  bool is_fast; // The option fast_path
  bool allows_tf32, allows_cudnn, allows_graphs;

  bool is_basic;               // Only the kernels that have run on this vendor's devices are used
  const struct Vendor *vendor; // It starts as one without members
} Settings;

// The error names the library or the device that is missing. The traits start as zeros.
bool driver_open(int device_id, Driver **driver, DeviceTraits *traits, gimbal_failure *failure);
// Loads what the settings need, and completes them; or refuses one by name.
bool driver_accept(Driver *driver, Settings *settings, gimbal_failure *failure);
bool driver_enter(Driver *driver, gimbal_failure *failure);
void driver_leave(Driver *driver);

bool driver_allocate(Driver *driver, size_t bytes, bool pinned, void **buffer,
                     gimbal_failure *failure);
void driver_release(Driver *driver, void *buffer, bool pinned);
// Waits for all work on the device, whoever queued it.
bool driver_synchronize(Driver *driver, gimbal_failure *failure);

typedef struct {
  const char *name; // Of the function, which profilers show
  void *handle;
  int most_threads; // In a group. It starts as THREADS, for a driver to lower
} Kernel;

bool driver_compile(Driver *driver, const char *source, Kernel *kernel, gimbal_failure *failure);

// ---- Work on a stream runs in order, and is known to be complete only after stream_finish.

typedef struct Stream Stream;

// A place in a buffer, or in the host's memory.
typedef struct {
  void *buffer;
  size_t offset;
} Address;

// For the host, and for devices without handles.
static inline void *pointer_to(Address address) {
  return address.buffer ? (char *)address.buffer + address.offset : NULL;
}

bool stream_open(Driver *driver, const Settings *settings, Stream **stream,
                 gimbal_failure *failure);
void stream_close(Stream *stream);
bool stream_copy(Stream *stream, Address target, Address source, size_t bytes,
                 gimbal_direction direction, gimbal_failure *failure);
bool stream_launch(Stream *stream, void *kernel, int groups, int threads, Arguments *arguments,
                   void *buffers[OPERAND_COUNT], gimbal_failure *failure);
bool stream_finish(Stream *stream, gimbal_failure *failure);

static inline bool report_no_device(gimbal_failure *failure, const char *kind, int id, int count) {
  return report(failure, GIMBAL_UNSUPPORTED, "there is no %s device %d: %d found", kind, id, count);
}

static inline bool report_exhausted(gimbal_failure *failure, const char *kind, size_t bytes,
                                    bool pinned) {
  return report(failure, GIMBAL_OUT_OF_MEMORY, "%s %s memory is exhausted: no room for %zu bytes",
                kind, pinned ? "pinned" : "device", bytes);
}
