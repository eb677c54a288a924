// All that the provider asks of a vendor. Each plug-in links one implementation.
//
// A driver has one queue, on which work runs in order. It lasts as long as the process. Apart from
// driver_open, a call comes between driver_enter and driver_leave, from one thread at a time.
#pragma once

#include "common/plugin.h"
#include "gpu/kernels/arguments.h"

typedef struct Driver Driver;

typedef struct {
  int units; // How many groups of threads it takes to keep the device busy
  bool is_cpu;
} DeviceTraits;

// The error names the library or the device that is missing. The traits start as zeros.
bool driver_open(int device_id, Driver **driver, DeviceTraits *traits, gimbal_failure *failure);
bool driver_enter(Driver *driver, gimbal_failure *failure);
void driver_leave(Driver *driver);

bool driver_allocate(Driver *driver, size_t bytes, bool pinned, void **buffer,
                     gimbal_failure *failure);
void driver_release(Driver *driver, void *buffer, bool pinned);
// Returns when the copy is complete.
bool driver_copy(Driver *driver, void *target, const void *source, size_t bytes,
                 gimbal_direction direction, gimbal_failure *failure);

typedef struct {
  void *handle;
  int most_threads; // In a group. It starts as THREADS, for a driver to lower
} Kernel;

// The kernel is the source's function `run`.
bool driver_compile(Driver *driver, const char *source, Kernel *kernel, gimbal_failure *failure);
bool driver_launch(Driver *driver, void *kernel, int groups, int threads, Arguments *arguments,
                   void *buffers[OPERAND_COUNT], gimbal_failure *failure);
bool driver_finish(Driver *driver, gimbal_failure *failure);

// The vendor's own product of matrices, or NULL. The product has some depth, its batches have one
// stride on each side, and in place of a bias beta scales what the target holds.
typedef bool Multiply(Driver *driver, const Arguments *arguments,
                      void *const buffers[OPERAND_COUNT], gimbal_failure *failure);
extern Multiply *const driver_multiply;

static inline bool report_no_device(gimbal_failure *failure, const char *kind, int id, int count) {
  return report(failure, GIMBAL_UNSUPPORTED, "there is no %s device %d: %d found", kind, id, count);
}

static inline bool report_exhausted(gimbal_failure *failure, const char *kind, size_t bytes,
                                    bool pinned) {
  return report(failure, GIMBAL_OUT_OF_MEMORY, "%s %s memory is exhausted: no room for %zu bytes",
                kind, pinned ? "pinned" : "device", bytes);
}
