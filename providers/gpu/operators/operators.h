// The operators that run on a GPU, and what their families share.
#pragma once

#include "gpu/vendor.h"

// NULL if the node is taken. Otherwise, why not.
const char *find_refusal(const gimbal_node *node, const Settings *settings);
void plan_step(Planner *planner, const gimbal_step *step);

// ---- The tables

#define TYPE_BIT(type) (1u << (type))
enum {
  HALVES = TYPE_BIT(GIMBAL_FLOAT16) | TYPE_BIT(GIMBAL_BFLOAT16),
  FLOATS = TYPE_BIT(GIMBAL_FLOAT) | HALVES,
  INTEGERS = TYPE_BIT(GIMBAL_INT32) | TYPE_BIT(GIMBAL_INT64),
  BOOLS = TYPE_BIT(GIMBAL_BOOL),
  NUMBERS = FLOATS | INTEGERS,
  COMPUTED = NUMBERS | BOOLS | TYPE_BIT(GIMBAL_UINT8),
  MOVED = COMPUTED | TYPE_BIT(GIMBAL_INT8) | TYPE_BIT(GIMBAL_INT16) | TYPE_BIT(GIMBAL_UINT16) |
          TYPE_BIT(GIMBAL_UINT32) | TYPE_BIT(GIMBAL_UINT64) | TYPE_BIT(GIMBAL_DOUBLE),
};

static inline bool is_real(gimbal_type type) { return TYPE_BIT(type) & FLOATS; }

typedef struct {
  const char *name;
  float otherwise;
} RealAttribute;

// Of several entries for one name, the first that fits a node is taken.
typedef struct Operator {
  const char *name;
  unsigned types; // Of all its inputs but the lists
  void (*plan)(Planner *planner, const gimbal_step *step, const struct Operator *op);
  // What the kernel is told. For an elementwise operator it is an expression, in which $0 is the
  // first input and @0 the first of `reals`.
  const char *text;
  RealAttribute reals[2];
  int since;      // The first opset
  unsigned lists; // Bits of the inputs, such as axes, that are read while planning
  bool (*fits)(const gimbal_node *node);
  const char *domain;  // NULL for ONNX's
  bool may_omit_first; // Its first output is optional
} Operator;

// Each ends with an entry that has no name. These are the basic ones, which are searched first;
// with basic settings nothing else is used, and no 16-bit floats are computed.
extern const Operator elementwise_operators[], movement_operators[], product_operators[],
    row_operators[];
// The build lists every other table of this folder here, and then NULL.
extern const Operator *const further_tables[];

// The entry for a node that was claimed.
const Operator *find_operator(const gimbal_node *node);

// ---- Reading a node

// All zeros if the node does not have it.
gimbal_attribute find_attribute(const gimbal_node *node, const char *name);
int64_t integer_attribute(const gimbal_node *node, const char *name, int64_t otherwise);
float real_attribute(const gimbal_node *node, RealAttribute attribute);
const char *string_attribute(const gimbal_node *node, const char *name, const char *otherwise);
bool string_attribute_is(const gimbal_node *node, const char *name, const char *value,
                         bool otherwise);
// The attribute "axis", counted from the front of the first input.
int axis_attribute(const gimbal_step *step, int otherwise);

static inline bool has_input(const gimbal_node *node, size_t index) {
  return index < node->input_count && node->inputs[index];
}
static inline const gimbal_tensor *optional_input(const gimbal_step *step, size_t index) {
  return has_input(step->node, index) ? step->inputs[index] : NULL;
}
static inline const gimbal_tensor *optional_output(const gimbal_step *step, size_t index) {
  return index < step->node->output_count ? step->outputs[index] : NULL;
}
static inline int64_t clamp(int64_t value, int64_t least, int64_t most) {
  return value < least ? least : value > most ? most : value;
}
static inline int from_front(int64_t axis, size_t rank) {
  return (int)(axis < 0 ? axis + (int64_t)rank : axis);
}

typedef struct {
  int count;
  const void *elements;
  bool is_narrow;
} List;

// Integers that some opsets have as an attribute, and others as an input (0 if none has).
List find_list(const gimbal_step *step, const char *name, size_t input);
int64_t list_item(List list, int index, int64_t otherwise);
// A bit for each axis that a reduction runs along.
unsigned reduced_axes(const gimbal_step *step);

// ---- Shapes and layouts

// 0 for a type that is not MOVED.
size_t element_size(gimbal_type type);
// The product of the sizes of the axes from `begin` to before `end`.
int size_between(const gimbal_tensor *tensor, size_t begin, size_t end);
static inline int element_count(const gimbal_tensor *tensor) {
  return size_between(tensor, 0, tensor->rank);
}
static inline int axis_stride(const gimbal_tensor *tensor, size_t axis) {
  return size_between(tensor, axis + 1, tensor->rank);
}

typedef struct {
  int64_t size, stride;
} Axis;

#define DENSE ((Layout){.is_dense = true})
// Visits the axes in row-major order. No more than MOST_AXES of them have a stride.
Layout layout_of(const Axis *axes, size_t count);
// Reads a tensor for each element of one to whose shape it broadcasts.
Layout broadcast_layout(const gimbal_tensor *from, const gimbal_tensor *to);
// Reads a list with one element for each channel.
Layout channel_layout(const gimbal_tensor *to);
// Rows that run along the axes whose bits are set.
Rows rows_along(const gimbal_tensor *tensor, unsigned along, Order order);
// Whether the positions of each bundle, so many from a multiple of that on, are taken to one too.
bool keeps_bundles(const Layout *layout, int lanes);

// ---- Channels-last. An operator that uses none of this sees only planar tensors.

// Where axis 1 has the channels. PLANAR if that is the same.
Order channels_last(const gimbal_tensor *tensor);
// False for a view with an axis that takes in both channels and pixels, say.
bool has_strides_in(const gimbal_tensor *tensor, Order order);
int stride_in(const gimbal_tensor *tensor, size_t axis, Order order);
// Visits the axes, one for each of the tensor's, in the order of its memory.
Layout layout_in(const Axis *axes, const gimbal_tensor *visited, Order order);

// A tensor that `attach` takes without a copy, and that has strides in the order.
typedef struct {
  gimbal_tensor tensor;
  Order order;
} Stored;

// Like broadcast_layout, where `to` is visited in the order.
Layout broadcast_layout_in(const Stored *from, const gimbal_tensor *to, Order order);
// The order in which that step's input is stored, if it has strides in it; or else PLANAR.
Order find_order(const Planner *planner, int step, const gimbal_tensor *tensor);
// An input of the current step, in that order.
Stored as_stored(Planner *planner, const gimbal_tensor *tensor);
// For `attach`: an input of the current step, copied if it is not in this order.
gimbal_tensor in_order(Planner *planner, const gimbal_tensor *tensor, Order order);
void attach_in(Planner *planner, Launch *launch, int slot, const gimbal_tensor *tensor,
               Order order);
// Gives the order to an output of the current step. One outside the workspace stays planar.
Stored store_in(Planner *planner, const gimbal_tensor *output, Order order);

// ---- Normalizations

extern const Operator normalization_operators[];

// Plans a normalization, or the Adds that lead into one together with it. False, with nothing
// emitted, if the step is neither or is better left to its own `plan`.
bool plan_held_rows(Planner *planner, const gimbal_step *step);

// A LayerNormalization of a sum along its last axis. The first term has the output's shape.
typedef struct {
  const gimbal_tensor *terms[3]; // The last may be NULL
  const gimbal_tensor *scale, *bias, *output;
  const gimbal_tensor *sum; // A further output, or NULL
  float epsilon;
} NormalizedSum;

void emit_normalized_sum(Planner *planner, const NormalizedSum *sum);

// ---- Kernels that several families use

// The `plan` of MatMul, and of FusedMatMul where it leaves the batch axes alone.
void plan_matmul(Planner *planner, const gimbal_step *step, const Operator *op);

KernelSource move_kernel(gimbal_type type);
void emit_move(Planner *planner, const gimbal_tensor *source, const gimbal_tensor *target,
               int64_t count, Move move);

// By the vendor's library, or else by our own kernel. If the output is the current step's
// `outputs[0]` itself, the steps that follow may be taken in.
void emit_product(Planner *planner, const Multiplication *multiplication);
// Our own kernel for the launch's product, whose groups it sets. `right_side` is a file of
// kernels/.
KernelSource choose_tiles(const Planner *planner, Launch *launch, const char *right_side);
// One spatial axis of a convolution or a pooling.
Window read_window(Planner *planner, const gimbal_step *step, int axis, int64_t taps);

// A Conv as the product of its filters and its patches, with a batch for each group.
Product convolution_product(const gimbal_step *step);

// The `plan` of an elementwise operator.
void plan_link(Planner *planner, const gimbal_step *step, const Operator *op);
// Emits a kernel that hands each element of the current step's output to `finish`, which does the
// elementwise steps that follow, as far as they can be fused, and stores the result.
void emit_with_chain(Planner *planner, Launch *launch, KernelSource source);
// The same, if the target is the step's `outputs[0]` itself. Otherwise `finish` only stores in it.
void emit_into(Planner *planner, Launch *launch, KernelSource source, const gimbal_tensor *target);
// The same for a kernel that counts positions in this order. The step's output is in the workspace.
void emit_with_chain_in(Planner *planner, Launch *launch, KernelSource source, Order order);
// Makes the current step's output from a library's result of that shape, and the bias of each
// channel, which may be NULL. The elementwise steps that follow are fused.
void emit_finish(Planner *planner, const Stored *result, const gimbal_tensor *bias);
