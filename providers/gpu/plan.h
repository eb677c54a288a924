// A schedule turned into launches of kernels.
//
// One launch may do several steps. It then writes the last one's output while it reads the first
// one's inputs, which the host's plan may have given the same place. So the workspace is laid out
// again, by the lifetimes of the launches, and what stays in registers takes no room.
#pragma once

#include "gpu/weights.h"

// Every tensor starts at a multiple of the first, unless the settings are basic. Those in the
// workspace and the weights start at a multiple of the second.
enum { TENSOR_ALIGNMENT = 16, WORKSPACE_ALIGNMENT = 256 };

static inline size_t round_up(size_t bytes, size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

typedef enum { NOWHERE, IN_PORT, IN_WORKSPACE, IN_WEIGHT, IN_CONSTANTS, IN_CHECKS } Home;

// Its offset from there is among the launch's arguments.
typedef struct {
  Home home;
  gimbal_type type;
  union {
    size_t port;         // The inputs are counted first, and then the outputs
    struct Value *value; // In the workspace, while planning
    void *weight;
  };
} Operand;

// A call of a vendor's library, prepared for fixed shapes. It may be recorded in a graph.
typedef struct Routine {
  bool (*enqueue)(const struct Routine *routine, Stream *stream,
                  void *const pointers[OPERAND_COUNT], gimbal_failure *failure);
  void (*release)(struct Routine *routine); // NULL if the plan does not own it
} Routine;

// A `long` that is 0 at the start of a run. A kernel that finds bad data leaves a number in it, and
// the run then fails with these words: "index 7 is out of range for an axis of size 5".
typedef struct {
  const char *subject, *fault;
  int limit;
  int shift;        // What the kernel adds to the number, if that may be 0
  gimbal_code code; // If the CPU path's is not GIMBAL_INVALID_ARGUMENT
  const gimbal_node *node;
} Check;

typedef struct {
  void *kernel;
  Routine *routine; // In place of a kernel
  int groups, threads;
  bool shares_memory; // Its threads do, so their number is fixed
  bool carries_state; // From SOURCE to TARGET, so it is left out of a run in which they are one
  Operand operands[OPERAND_COUNT];
  Arguments arguments;
} Launch;

typedef struct {
  Launch *launches;
  Check *checks;
  int launch_count, check_count;
  size_t workspace_bytes;
  char *constants; // What kernels read of the shape arithmetic's results
  size_t constant_bytes;
} Plan;

// Kernels count in 32 bits, and have room to add two such sizes.
enum { MOST_ELEMENTS = (1 << 30) - 1 };

// How a tensor's elements lie in memory. With zeros they are planar, which is row-major. Otherwise
// they are channels-last, as a vendor's convolutions want them: each run of channels * pixels
// elements, a matrix with a row for each channel, is stored transposed. This holds for every view.
typedef struct {
  int channels, pixels;
} Order;

#define PLANAR ((Order){0})

static inline bool is_same_order(Order a, Order b) {
  return a.channels == b.channels && a.pixels == b.pixels;
}

// A step's output in the workspace, or a temporary.
typedef struct Value {
  const gimbal_tensor *tensor;
  int step, last_step; // That make it, and that last read it
  int last_launch;
  bool is_placed, needs_own_type;
  Order order, copy_order;
  gimbal_tensor copy; // In that other order, once a reader has wanted it
  size_t offset;
  struct Value *next_live;
} Value;

// After a failure the calls below do nothing, so an operator need not check them.
typedef struct {
  Plan *plan;
  Device *device;
  Stream *stream;
  const Settings *settings;
  Weights *weights;
  const gimbal_schedule *schedule;
  size_t input_count, output_count;
  gimbal_failure *failure;

  int step; // The one being planned. Fusion moves it on
  int launch_capacity;
  Value *values;
  int *value_ends; // By step: how many values there are once it has run
  struct Temporary *temporaries;
  size_t *constant_starts;
  int constant_count;
  bool has_failed;
} Planner;

// The planner has its members up to `failure`, and its queue has been entered. The plan starts as
// zeros, and is freed even after a failure.
bool plan_make(Planner *planner);
void plan_free(Plan *plan);

// A copy of the schedule, to be freed, in which some 16-bit values are floats. NULL without memory.
gimbal_schedule *keep_floats(const Planner *planner);

// ---- For the operators

// What a tensor is when that step reads or writes it; NULL if it is not in the workspace.
Value *planner_value(const Planner *planner, int step, const gimbal_tensor *tensor);
// Room in the workspace, from the first launch that has it attached to the last. It has one axis; a
// copy of the struct with another shape is a view of it.
gimbal_tensor add_temporary(Planner *planner, gimbal_type type, int64_t count);
// A tensor that is the value's memory, which `attach` takes as it is, whatever its order.
gimbal_tensor add_alias(Planner *planner, Value *value);
// The tensor's elements in another order: made once for a weight, and otherwise by a launch.
gimbal_tensor rearrange(Planner *planner, const gimbal_tensor *tensor, Move move);

// Sets an operand to a tensor of the current step, unless that is left out or empty. Adding to
// `arguments.offsets` afterwards picks a part of it. One that is channels-last is first copied, so
// that the kernel sees it planar.
void attach(Planner *planner, Launch *launch, int slot, const gimbal_tensor *tensor);
void attach_check(Planner *planner, Launch *launch, int slot, Check check);
// A launch with a thread for each of so many elements.
Launch launch_over(int64_t count);
// Both add a copy of the launch. The second takes over the routine, even after a failure.
void emit(Planner *planner, const Launch *launch, KernelSource source);
void emit_routine(Planner *planner, const Launch *launch, Routine *routine);
// Fails, naming the current node.
void refuse(Planner *planner, gimbal_code code, const char *reason);
