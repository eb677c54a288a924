// What the handles of gimbal_provider.h are, for provider.c and run.c.
#pragma once

#include "gpu/vendor.h"

// Memory that grows with the runs' needs.
typedef struct {
  void *buffer;
  size_t bytes;
} Area;

// Runs on one queue take turns, so all of a session's plans share its areas.
typedef struct {
  Device *device;
  Settings settings;
  Queue *queue, own_queue; // The first is the second or the device's
  Pool pool;
  Area workspace;
  Area staging;        // The device's copies of inputs and outputs that cannot be used in place
  Area relay;          // Pinned memory that mirrors the start of those
  uint64_t generation; // Counts the times that an area has moved
} Instance;

typedef struct {
  Instance *instance;
  Weights weights;
  size_t input_count, output_count;
} Compiled;

// How an input or an output reaches the kernels.
typedef enum { IN_PLACE, COPIED, RELAYED } Route;

typedef struct {
  size_t bytes;
  Route route;
  void *given;     // By the caller
  bool is_on_host; // Where that is
  Address address; // For the kernels
} Port;

// A graph has its addresses built in, so a plan has one for each set that comes again.
typedef struct {
  Address *addresses; // Of the ports
  size_t relay_bytes;
  uint64_t generation;
  void *graph; // NULL until the second run with them
} Recording;

enum { KEPT_RECORDINGS = 8 };

typedef struct {
  Compiled *compiled;
  Plan plan;
  void *constants;
  int64_t *findings;                     // One for each check
  Recording recordings[KEPT_RECORDINGS]; // By last use
  bool cannot_record;
  Port ports[];
} Bound;

bool run_bound(void *bound, void *const *inputs, void *const *outputs, const bool *is_on_host,
               gimbal_failure *failure);

// The queue has been entered for these.
void release_areas(Instance *instance);
void release_recording(const Instance *instance, Recording *recording);
