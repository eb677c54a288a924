// An operator is one descriptor. A family's file ends in a table of them,
//
//   const Operator NAME_operators[] = {{"Transpose", ...}, {0}};
//
// which the build finds by that first line. The caller of each function adds the node's name to
// errors. `state` is the operator's own struct: `parse` and `prepare` fill it, and after that any
// number of threads read it at once.
#pragma once

#include "graph/graph.h"
#include "ops/core/infer_context.h"
#include "ops/core/lanes.h"
#include "ops/core/parse_context.h"
#include "ops/core/prepare_context.h"
#include "ops/core/run_context.h"

enum {
  // Output 0 is input 0's memory under another shape. There is no `run`, and no other output.
  OP_VIEW = 1 << 0,
  // The result depends on the inputs' shapes alone, and the rule gives its `values`.
  OP_READS_SHAPE = 1 << 1,
  // Random: never folded, merged or run ahead of time.
  OP_IMPURE = 1 << 2,
  // The rule and the kernel accept sequences, maps and empty optionals. Others see only tensors.
  OP_CONTAINERS = 1 << 3,
  // The rule accepts inputs of unknown rank or type. Other rules are skipped for those.
  OP_PARTIAL_FACTS = 1 << 4,
  // Each output element depends on the same element of each (broadcast) input, and nothing else.
  OP_ELEMENTWISE = 1 << 5,
  // It reads its weights many times over, so it is slow on pieces of a batch, whatever their bytes.
  OP_WHOLE_BATCH = 1 << 6,
  // Its specification allows attributes of any other name, which then have no meaning.
  OP_OPEN_ATTRIBUTES = 1 << 7,
  // It has no size or steering inputs, and no other elements decide an output's shape either.
  OP_SHAPED_BY_SHAPES = 1 << 8,
};

// The types that `run` sees. Other floating-point inputs and outputs are converted around it, so
// one kernel serves them all. The rule always sees the real types.
typedef enum {
  COMPUTE_NATIVE,
  COMPUTE_WIDENED, // float16 and bfloat16 arrive as float
  COMPUTE_FLOAT,   // double too: only where the specification has no double
  COMPUTE_DOUBLE,  // All four arrive as double, where speed does not matter
} Compute;

// How a node names the axes of input 0, for rewrites that move or add axes.
typedef enum {
  AXES_UNSTATED,
  AXES_ONE,     // The attribute `axis`. The outputs have the input's axes, in the same order
  AXES_PICKED,  // The same, but the outputs may drop that axis or have others in its place
  AXES_ONWARD,  // The attribute `axis` is the first of the axes that count as one
  AXES_REDUCED, // `axes`, as an attribute or input 1, with `keepdims`
  AXES_SLICED,  // `axes`, as an attribute or input 3; else as many first axes as there are `starts`
  AXES_PADDED,  // `axes`, as input 3; else `pads` has two entries for every axis
  AXES_PERMUTED,  // `perm`
  AXES_MEASURED,  // `start` and `end`, of the sizes that it returns
  AXES_OF_IMAGE,  // Planar. Its namesake in DOMAIN_INTERNAL has the channels last
  AXES_QUANTIZED, // `axis` if there are several scales; for a pool, `channels_last`
} AxisNaming;

// What an operator does to the numbers that pass through it. From this, partitioning bounds values
// and finds where a provider's rounding would show.
typedef enum {
  DOES_OTHER,
  DOES_SELECT, // Each result is an operand's element, or its negative, so nothing is rounded
  DOES_STEP,   // The result jumps at some values, where an operand's last bit decides it
  DOES_ADD,
  DOES_MULTIPLY,
  DOES_DIVIDE,
  DOES_POWER,
  DOES_SUM,       // Sums or averages elements of input 0
  DOES_PRODUCT,   // Sums products of inputs 0 and 1, and may add input 2
  DOES_NORMALIZE, // Divides by a root mean square, scales by input 1, and may add input 2
  DOES_SQUASH,    // The result is from -1 to 1
  DOES_ACTIVATE,  // The result is at most the operand's size plus 1, times the real attributes
} Arithmetic;

enum { VARIADIC = 1 << 20 };
#define INPUT_BIT(index) (1U << (index)) // Bit 31 stands for all later inputs too
#define ALL_INPUTS (~0U)

struct CopyPart;

typedef struct Operator {
  const char *name;
  const char *domain; // NULL for the default domain
  // The opsets that it serves; 0 stands for the first, or for newest_opset. Small differences
  // between versions are for `parse` to tell by the node's opset.
  int since, until;
  // The first `min_inputs` are never absent, nor is any input of a variadic operator without
  // bodies. `max_inputs` of 0 means `min_inputs`, and `max_outputs` of 0 means one. Output 0 is
  // present if it is the only one; any of several may be absent.
  int min_inputs, max_inputs, max_outputs;
  TypeSet types; // Allowed for input 0, and checked before the rule. 0 allows any
  unsigned flags;
  Compute compute;
  // The inputs whose elements are only copied to the outputs, by size. For these operators,
  // symbolic values are tracked by running the kernel on tensors of TYPE_DIM (16 bytes each).
  unsigned moves;
  // The inputs whose memory output 0 may share, when they have its shape and type.
  unsigned in_place;
  // The inputs that `run` reads by run_strides. Floats or booleans may then lie within a larger
  // tensor, with any strides that are not negative, and one of 1 along either of the last two axes.
  unsigned strided_inputs;
  // A state is an input that an output continues, as a KV cache is. The nth bit of one set goes
  // with the nth of the other. Where the two have the same shape and type, the caller may give them
  // the same memory, so `run` checks everything before it writes to such an output.
  unsigned state_inputs, state_outputs;
  // Caches and tables, of which `run` reads only a part. They and their state outputs are never
  // converted for it, so they may be 16-bit floats beside float operands.
  unsigned stored_inputs;
  // The inputs whose elements are sizes or positions, and those whose elements are axes or scales.
  // If there are any, no other elements decide an output's shape.
  unsigned size_inputs, steering_inputs;
  // Besides those of OP_ELEMENTWISE: the inputs whose axes of size 1 are repeated as need be.
  unsigned broadcast_inputs;
  Arithmetic arithmetic;
  AxisNaming axes;
  int default_axis; // Where that is by the attribute `axis`
  // The inputs that are a layer's weights and biases. Where they are constant, their subnormals
  // become zeros, and `prepare` must accept them as 16-bit floats.
  unsigned weights;
  const void *variant; // Tells apart the operators that share functions

  size_t state_size;
  // Reads and checks the attributes into a zeroed state. Any that it leaves unread is refused.
  // Optional.
  Status (*parse)(ParseContext *ctx, void *state);
  // The one shape rule, for analysis and for each run. It checks all that `run` relies on, except
  // what depends on the inputs' elements.
  Status (*infer)(InferContext *ctx, const void *state);
  // Packs constants, once per session. Optional, and `run` must also work without it.
  Status (*prepare)(PrepareContext *ctx, void *state);
  // Fills the outputs. Not called when the rule shows that they are all empty.
  Status (*run)(RunContext *ctx, const void *state);
  // The axes along which the operator works on each index by itself. NULL for none.
  void (*lanes)(Lanes *lanes, const void *state);
  // Optional: describes all that `run` would do as copies, and returns how many. 0 if it cannot,
  // as where that depends on an input without data. There is room for one to each input or output.
  int (*copies)(const RunContext *ctx, const void *state, struct CopyPart *parts);
} Operator;

static inline bool input_in(int index, unsigned mask) {
  return mask >> (index < 31 ? index : 31) & 1;
}

// The input that an output continues, or -1.
int state_input_of(const Operator *op, int output);

// The last opset whose changes the operators follow; 0 for a domain that has none of them.
int newest_opset(const char *domain);
// An error for an opset of a served domain in which the operators' meanings are not known.
Status require_known_opset(const char *domain, int opset);
// NULL if there is none.
const Operator *operator_find(const char *domain, const char *name, int opset);
// Walks the registry; NULL past the end.
const Operator *operator_at(int index);
// For a node of an operator that is named by one axis: that attribute, or its default.
int64_t node_axis(const Node *node);
// DOES_OTHER for a node without an operator.
Arithmetic node_arithmetic(const Node *node);
// For model_working_copy.
bool operator_is_builtin(const Node *node);

// A node with its operator found and its attributes parsed.
typedef struct Operation {
  const Operator *op;
  const Node *node;
  void *state;
  // Of a node's delegate: who runs it, and the memory that it can work on besides the host's.
  const char *provider;
  const struct Device *device;
} Operation;

// None of these adds the node's name to an error.
Status operation_parse(Arena *arena, const Node *node, Operation *operation);
// The rule, with the checks that all rules share.
Status operation_infer(const Operation *operation, InferContext *ctx);

typedef struct {
  const void *plan;
  bool deferred; // The outputs are zeroed, for the kernel to make
  bool is_empty; // There is nothing to compute
  bool converts; // `compute` asks for conversions
} Shaping;

// The rule on real tensors, of which those without data give only their shapes. Fills in the types
// and shapes of the outputs that are not NULL.
Status operation_shape(const Operation *operation, Arena *arena, const Tensor *const *inputs,
                       Tensor *const *outputs, Shaping *shaping);
// After that, and once the outputs have their memory: the kernel, with its conversions.
Status operation_run(const Operation *operation, const Shaping *shaping, RunContext *ctx);
// Or, outside a session's runs: allocates the outputs from `ctx->lasting` and fills them.
Status operation_compute(const Operation *operation, const Shaping *shaping, RunContext *ctx);
// Rule and kernel on the spot, for a node without bodies. Inputs may be misaligned. The outputs
// live in `arena` or share an input's memory, and are NULL where the node leaves them out.
Status operation_evaluate(const Operation *operation, Arena *arena, Pool *pool,
                          const Tensor *const *inputs, const Tensor **outputs);
