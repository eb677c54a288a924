// Keeps unusual values from a provider that `needs_ordinary_values`.
//
// Its partition's inputs are checked before each run. From their limit and from the weights follows
// a bound for every value inside. Where that bound does not rule out an overflow, a division by
// zero or a bad index, the value is watched: it becomes a further output, to be checked after the
// run. A run that fails a check is done on the CPU.
#pragma once

#include "partition/state.h"

// The largest ordinary number. A product of four is still finite.
#define MOST_ORDINARY 0x1p30f

typedef struct {
  Value *value;
  float limit; // Of its magnitude, if it is real
} Check;

typedef LIST(Check) CheckList;

// ---- Planning, on the main graph (bounds.c)

// By value id: whether it only goes into a softmax, by way of sums, as an attention mask does. Such
// a value may have any finite size.
const bool *find_masks(const Partitioner *partitioner);
// Why the node's constants keep it from such a provider, or NULL.
const char *find_unusual_constant(const Partitioner *partitioner, const Node *node);
// The inputs, in their order, and then the watched values of a partition with these members.
CheckList plan_checks(const Partitioner *partitioner, Arena *scratch, NodeList members,
                      ValueList inputs);

// ---- Checking (screen.c)

// The largest magnitude of a float32 or float16 tensor, which may be misaligned. NaN if it has one,
// and 0 for other types.
float largest_magnitude(const Tensor *tensor);
// False for an int64 beyond 32 bits too.
bool is_within(const Tensor *tensor, float limit);

// `limits` has an entry for each input and then each output of the program.
const Screen *screen_new(Arena *arena, const Program *program, const float *limits);
// These say what is unusual, or return NULL. `ports` are the inputs and then the outputs, on the
// host. The first is asked before the run, and looks at no output.
const char *screen_inputs(const Screen *screen, const Binding *binding, const Tensor *ports);
const char *screen_outputs(const Screen *screen, const Binding *binding, const Tensor *ports);
