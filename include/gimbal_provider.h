// The interface between Gimbal and an execution provider.
//
// The provider "NameExecutionProvider" is a shared library, libgimbal_provider_name.so, that
// exports gimbal_provider_entry. It needs nothing of Gimbal but these headers.
//
// Gimbal offers it each node of the main graph after the portable optimizations, joins the nodes
// that it claims into partitions, and has it compile each. For each new set of input shapes, Gimbal
// works out every tensor's shape and place, and the provider binds the partition to that schedule.
// So a provider has no shape rules, and is never offered shape arithmetic, a node whose output
// shape depends on data, control flow, strings or containers.
//
// If `compile` fails, the partition's nodes go back to the CPU. If `bind` or `run` fails, the CPU
// does that run, unless the code is GIMBAL_INVALID_ARGUMENT or GIMBAL_OUT_OF_MEMORY.
//
// A function that can fail returns false and fills in the failure. Any of them may be called on any
// thread, and at once, except that a bound partition serves one run at a time.
#ifndef GIMBAL_PROVIDER_H
#define GIMBAL_PROVIDER_H

#include "gimbal.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { GIMBAL_PROVIDER_VERSION = 3 };

typedef struct {
  gimbal_code code;
  char message[2048];
} gimbal_failure;

// ---- The graph. It lasts until the partition is released, or while a claim is being decided.

typedef struct {
  const char *name;
  size_t index; // Below the partition's operand_count
  gimbal_type type;
  size_t rank;
  const int64_t *shape; // -1 where the size may differ from run to run
  // A weight's elements, or NULL. They may be misaligned, and are gone after `claim` or `compile`.
  const void *weights;
  bool is_weight;
  bool is_on_host; // Computed from shapes: its elements come with each schedule
} gimbal_operand;

// One of the last four is set. A single number is a list of one.
typedef struct {
  const char *name;
  size_t count;
  const int64_t *integers;
  const float *reals;
  const char *string; // Those of a list are separated by spaces
  const gimbal_operand *tensor;
} gimbal_attribute;

// The operator's own rule has accepted the attributes and operands.
typedef struct {
  const char *name, *op_type, *domain;
  int opset;
  const gimbal_attribute *attributes;
  const gimbal_operand *const *inputs, *const *outputs; // NULL where one is left out
  size_t attribute_count, input_count, output_count;
} gimbal_node;

typedef struct {
  const gimbal_node *nodes; // The claimed ones, in an order in which they can run
  const gimbal_operand *const *inputs, *const *outputs;
  size_t node_count, input_count, output_count, operand_count;
  // With `wants_onnx`: a model of these nodes and their shape arithmetic, whose inputs and outputs
  // have the operands' names and order. Gone after `compile`.
  const void *onnx;
  size_t onnx_size;
} gimbal_partition;

// ---- A schedule. It lasts until the bound partition is released.

typedef enum {
  GIMBAL_IN_INPUT,     // The run's input `index`
  GIMBAL_IN_OUTPUT,    // The run's output `index`
  GIMBAL_IN_WORKSPACE, // At byte `index`, a multiple of 64, of the provider's own workspace
  GIMBAL_IN_WEIGHT,    // The weight whose operand has that `index`
  GIMBAL_IN_SCHEDULE,  // In `elements` alone
} gimbal_place;

// Dense and row-major. Reshape and its kind are not steps: their output shares its input's place.
typedef struct {
  gimbal_type type;
  size_t rank;
  const int64_t *shape;
  size_t bytes;
  gimbal_place place;
  size_t index;
  const void *elements; // In host memory: for GIMBAL_IN_SCHEDULE, and for weights up to 4 kB
} gimbal_tensor;

// No output overlaps an input of its own step. A step whose outputs are all empty is left out.
typedef struct {
  const gimbal_node *node;
  const gimbal_tensor *const *inputs, *const *outputs; // As many as the node has
} gimbal_step;

typedef struct {
  const gimbal_step *steps;
  size_t step_count, workspace_bytes;
  // As many as the partition has. After the steps, an output that is somewhere else than in its own
  // place has yet to be copied there.
  const gimbal_tensor *const *inputs, *const *outputs;
} gimbal_schedule;

// ---- The provider

typedef enum { GIMBAL_TO_DEVICE, GIMBAL_TO_HOST, GIMBAL_ON_DEVICE } gimbal_direction;

enum {
  // Attention, normalizations and activations that the model spells out are offered as one node
  // each. Some of these are in a private domain, which may change with any release of Gimbal.
  GIMBAL_TAKES_FUSIONS = 1,
  // A state, such as a KV cache, may be given as one buffer for an input and the output that
  // continues it. A run that fails must leave it so that the CPU can do that run again.
  // GroupQueryAttention's total_sequence_length may then be one of a run's inputs, though it
  // `is_on_host`, so that one schedule serves every token.
  GIMBAL_UPDATES_STATES = 2,
};

typedef struct {
  int version; // GIMBAL_PROVIDER_VERSION. Later versions only add members at the end
  bool wants_onnx;

  // Loads the vendor's library and finds the device, or says which is missing. The options are the
  // user's, with "device_id" (0 by default) among them.
  bool (*open)(const char *const *keys, const char *const *values, size_t count, void **instance,
               gimbal_failure *failure);
  void (*close)(void *instance);

  // NULL takes the node. Otherwise, why not, in a string that is never freed.
  const char *(*claim)(void *instance, const gimbal_node *node);
  bool (*compile)(void *instance, const gimbal_partition *partition, int threads, void **compiled,
                  gimbal_failure *failure);
  void (*release_compiled)(void *compiled);
  bool (*bind)(void *compiled, const gimbal_schedule *schedule, void **bound,
               gimbal_failure *failure);
  void (*release_bound)(void *bound);
  // Returns when the outputs are complete. The buffers are the device's, or host memory if there is
  // no `allocate`. An input of which only the shape matters may hold anything.
  bool (*run)(void *bound, void *const *inputs, void *const *outputs, gimbal_failure *failure);

  // All NULL for a provider that works in host memory. A buffer is an opaque handle, which every
  // instance on the same device can use, and which goes back to the instance that gave it; a pinned
  // one is a host pointer. Sizes are never 0.
  bool (*allocate)(void *instance, size_t bytes, bool pinned, void **buffer,
                   gimbal_failure *failure);
  void (*release)(void *instance, void *buffer, bool pinned);
  bool (*copy)(void *instance, void *target, const void *source, size_t bytes,
               gimbal_direction direction, gimbal_failure *failure);

  // Since version 2. For a vendor's compiler that assumes finite numbers, integers of 32 bits,
  // indices in range and tensors that are not empty. Gimbal adds the outputs that it needs to see
  // that all this holds, and has the CPU do any run in which it does not.
  bool needs_ordinary_values;

  // Since version 3. Each may be NULL.
  unsigned (*abilities)(void *instance); // GIMBAL_TAKES_FUSIONS and its kind
  // In place of `run`, for a provider that copies from and to the host by itself, and so need wait
  // only once. `is_on_host` says where each input is, and then each output.
  bool (*run_anywhere)(void *bound, void *const *inputs, void *const *outputs,
                       const bool *is_on_host, gimbal_failure *failure);
  // Waits for all work on the device, whoever queued it.
  bool (*synchronize)(void *instance, gimbal_failure *failure);
} gimbal_provider;

GIMBAL_API const gimbal_provider *gimbal_provider_entry(void);

#ifdef __cplusplus
}
#endif

#endif
