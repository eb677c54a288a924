// A constant gets its live size in the first way that works: by a formula for its elements, by
// running the nodes that made it on operands of the live size, or by cropping.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "axes/sizes/rewrite.h"
#include "tensor/convert.h"

enum { MOST_DEPTH = 64 };

static Remade remake(Rewriter *rewriter, const Value *constant, const Form *form, int depth);

static Form baked_form(const Fact *fact) {
  Form form = {0};
  for (int axis = 0; axis < fact->rank; axis++)
    form.sizes[axis] = fact->dims[axis];
  return form;
}

// ---- Kinds of sizes

// How many symbols make the size grow, and whether it outgrows one of them.
static int count_growing(SizeTrace *trace, Dim size, bool *is_faster) {
  int64_t *sizes = opening_sizes(trace->opening, trace->arena);
  int count = 0;
  for (int i = 0; i < trace->opening->symbols.count; i++) {
    sizes[i] *= 2;
    const Dim more =
        dim_sub(size_at(trace->opening, size, sizes), dim_of(baked_number(trace, size)));
    sizes[i] /= 2;
    count += !dim_is(more, 0);
    *is_faster |= !dim_at_most(more, dim_of(sizes[i]));
  }
  return count;
}

// One that grows by at most 1 with its only symbol: not a count of patches.
static bool is_length(SizeTrace *trace, Dim size) {
  bool is_faster = false;
  return count_growing(trace, size, &is_faster) == 1 && !is_faster;
}

bool is_linear(SizeTrace *trace, Dim size) {
  return count_growing(trace, size, &(bool){false}) <= 1;
}

bool has_product(const Layout *layout) {
  for (int i = 0; layout && layout->is_sum && i < layout->parts.count; i++)
    if (has_product(layout->parts.items[i].layout)) return true;
  return layout && !layout->is_sum;
}

// ---- Through the node that made it

// Such as the divisor in arange(n) / n.
static bool may_be_size(SizeTrace *trace, const Value *operand, const Fact *result,
                        const Form *form) {
  if (!dim_is(fact_count(baked_fact(trace, operand)), 1)) return false;
  const Tensor *scalar = constant_contents(trace, operand);
  if (!scalar || !type_in(scalar->type, TYPES_NUMBER)) return false;
  const double number = fabs(tensor_real_at(scalar, 0));
  for (int axis = 0; axis < result->rank; axis++)
    for (int less = 0; form->sizes[axis].is_symbolic && less < 2; less++) {
      const double size = (double)(result->dims[axis].value - less);
      if (size > 2 && (number == size || fabs(number * size - 1) < 1e-3)) return true;
    }
  return false;
}

// A Slice from near the start of a longer table gets a live end. Returns NULL for any other.
static Value *slice_ends(Rewriter *rewriter, const Node *node, const Form *form, Form *data,
                         unsigned *followed) {
  SizeTrace *trace = rewriter->trace;
  int count, others;
  const Dim *starts = operand_values(trace, node, 1, &count);
  const Dim *ends = operand_values(trace, node, 2, &others);
  const Dim *axes = operand_values(trace, node, 3, &others);
  const Dim *steps = operand_values(trace, node, 4, &others);
  const Fact *from = baked_fact(trace, node->inputs[0]), *to = baked_fact(trace, node->outputs[0]);
  if (!starts || !ends) return NULL;
  Dim wanted[MAX_RANK];
  for (int i = 0; i < count; i++) {
    const int axis = ((axes ? axes[i].value : i) + to->rank) % to->rank;
    wanted[i] = ends[i];
    if (!form->sizes[axis].is_symbolic) continue;
    const bool is_whole = dim_equal(from->dims[axis], to->dims[axis]);
    if ((steps && !dim_is(steps[i], 1)) || starts[i].value < 0 || starts[i].value > 2 ||
        (starts[i].value && ends[i].value >= from->dims[axis].value) ||
        (!is_whole && (has_product(form->layouts[axis]) || !is_linear(trace, form->sizes[axis]))))
      return NULL;
    wanted[i] = dim_add(starts[i], form->sizes[axis]);
    data->sizes[axis] = is_whole ? form->sizes[axis] : from->dims[axis];
    data->layouts[axis] = is_whole ? form->layouts[axis] : NULL;
    *followed |= 1U << axis;
  }
  return new_sizes(rewriter, wanted, count);
}

// Gives the operands' axes the sizes of the result's that they run along. Returns the latter.
static unsigned follow_lanes(SizeTrace *trace, const Value *result, const Form *form, Form *forms) {
  const Node *node = result->producer;
  const Fact *fact = baked_fact(trace, result);
  unsigned followed = 0;
  Lanes lanes;
  if (!inference_lanes(trace->baked, node, trace->arena, &lanes)) return 0;
  for (int axis = 0; axis < fact->rank; axis++) {
    const int8_t lane = lanes.output_lanes[result->slot][axis];
    if (!form->sizes[axis].is_symbolic || lane == NO_LANE) continue;
    for (int slot = 0; slot < node->input_count; slot++)
      for (int own = 0; lanes.inputs[slot] && own < lanes.inputs[slot]->rank; own++) {
        if (lanes.input_lanes[slot][own] != lane || dim_is(lanes.inputs[slot]->dims[own], 1))
          continue;
        forms[slot].sizes[own] = form->sizes[axis];
        forms[slot].layouts[own] = form->layouts[axis];
        followed |= 1U << axis;
      }
  }
  return followed;
}

static Remade remake_producer(Rewriter *rewriter, const Value *result, const Form *form,
                              int depth) {
  SizeTrace *trace = rewriter->trace;
  const Node *node = result->producer;
  const Fact *fact = baked_fact(trace, result);
  Form *forms = NEW_ARRAY(trace->arena, Form, node->input_count);
  Value **inputs = NEW_ARRAY(trace->arena, Value *, node->input_count);
  for (int slot = 0; slot < node->input_count; slot++) {
    if (!node->inputs[slot]) continue;
    if (!is_constant(trace, node->inputs[slot])) return (Remade){0};
    forms[slot] = baked_form(baked_fact(trace, node->inputs[slot]));
    inputs[slot] = rewriter->values[node->inputs[slot]->id];
  }
  unsigned followed = follow_lanes(trace, result, form, forms);
  Remade made = {.kind = "the start of a longer table",
                 .remedy = "take as much as the input needs"};
  if (node_is(node, "Reshape") || node_is(node, "Expand"))
    inputs[1] = new_sizes(rewriter, form->sizes, fact->rank);
  if (node_is(node, "Slice")) {
    Value *ends = slice_ends(rewriter, node, form, forms, &followed);
    if (!ends) return (Remade){0};
    inputs[2] = ends;
  }
  for (int axis = 0; axis < fact->rank && !node_is(node, "Expand"); axis++)
    if (form->sizes[axis].is_symbolic && !(followed >> axis & 1)) return (Remade){0};
  const bool is_elementwise = inference_operation(trace->baked, node)->op->flags & OP_ELEMENTWISE;
  for (int slot = 0, axes[MAX_RANK]; slot < node->input_count; slot++) {
    const Value *input = node->inputs[slot];
    if (input && is_elementwise && may_be_size(trace, input, fact, form))
      return (Remade){.kind = "worked out with a number that may stand for the size"};
    if (!input || !open_axes(&forms[slot], baked_fact(trace, input)->rank, axes)) continue;
    const Remade operand = remake(rewriter, input, &forms[slot], depth + 1);
    if (!operand.value) return operand;
    inputs[slot] = operand.value;
    made = operand;
    if (!operand.remedy) made.kind = "worked out from positions";
  }
  Node *copy = new_node(rewriter, (NodeSpec){.op_type = node->op_type,
                                             .domain = node->domain,
                                             .inputs = inputs,
                                             .input_count = node->input_count,
                                             .output_count = node->output_count})
                   ->producer;
  node_copy_attributes(copy, rewriter->nodes[node->id]);
  made.value = copy->outputs[result->slot];
  return made;
}

// ---- By cropping

// Each element depends only on the distance between its two positions.
static bool is_relative(const Tensor *tensor, const int *axes) {
  const int64_t bytes = type_size(tensor->type), side = tensor->dims[axes[0]];
  const int64_t down = dims_product(tensor->dims, axes[0] + 1, tensor->rank);
  const int64_t across = dims_product(tensor->dims, axes[1] + 1, tensor->rank);
  const char *data = tensor->data;
  for (int64_t i = 0; i < tensor->count; i++)
    if (i / down % side && i / across % side &&
        memcmp(data + i * bytes, data + (i - down - across) * bytes, bytes) != 0)
      return false;
  return true;
}

// At position 0, all sines are 0 and all cosines have their amplitude.
static bool starts_like_waves(const Tensor *tensor, int axis) {
  const int64_t stride = dims_product(tensor->dims, axis + 1, tensor->rank);
  for (int64_t i = 0; i < tensor->count; i++)
    if (i / stride % tensor->dims[axis] == 0 &&
        tensor_real_at(tensor, i) != tensor_real_at(tensor, 0))
      return false;
  return true;
}

// A row of features for each position, which is added, or else rotates. Other weights by position,
// as of a sum over time, have no meaning at another length. A single curve, as a window function
// is, may be stretched with the length, and a bias on scores may count back from the last position.
static bool is_position_table(Rewriter *rewriter, const Tensor *tensor, int axis) {
  int long_axes = 0;
  for (int i = 0; i < tensor->rank; i++)
    long_axes += tensor->dims[i] > 1;
  if (!node_is(rewriter->node, "Add") && !node_is(rewriter->node, "Concat") &&
      !starts_like_waves(tensor, axis))
    return false;
  return long_axes == 2 && !type_in(tensor->type, TYPES_INDEX | TYPE_BIT(TYPE_BOOL)) &&
         !(rewriter->is_score_bias && axis == tensor->rank - 1);
}

static Remade crop(Rewriter *rewriter, const Value *constant, const Tensor *tensor,
                   const Form *form, bool is_suspect) {
  int axes[MAX_RANK];
  const int count = open_axes(form, tensor->rank, axes);
  const Dim size = form->sizes[axes[0]];
  if (rewriter->trace->cache || !is_length(rewriter->trace, size) ||
      has_product(form->layouts[axes[0]]))
    return (Remade){0};
  const bool is_bias =
      count == 2 && dim_equal(size, form->sizes[axes[1]]) && is_relative(tensor, axes);
  if (!is_bias && (count != 1 || is_suspect || !is_position_table(rewriter, tensor, axes[0])))
    return (Remade){0};
  Value *starts = new_integers(rewriter, (int64_t[]){0, 0}, count);
  Value *ends = new_sizes(rewriter, (Dim[]){size, size}, count);
  Value *along = new_integers(rewriter, (int64_t[]){axes[0], axes[count - 1]}, count);
  Value *whole = rewriter->values[constant->id];
  return (Remade){new_node(rewriter, (NodeSpec){"Slice", INPUTS(whole, starts, ends, along)}),
                  is_bias ? "a bias by relative position" : "a table of positions",
                  "crop it; a longer input is an error"};
}

static Remade remake_anew(Rewriter *rewriter, const Value *constant, const Form *form, int depth) {
  const Tensor *tensor = constant_contents(rewriter->trace, constant);
  if (!tensor || !tensor->count || !type_in(tensor->type, TYPES_NUMBER | TYPE_BIT(TYPE_BOOL)))
    return (Remade){0};
  int axes[MAX_RANK];
  Remade made = remake_by_formula(rewriter, tensor, form);
  if (made.value) return made;
  if (constant->producer && depth < MOST_DEPTH && !made.kind && !rewriter->trace->cache) {
    const Remade again = remake_producer(rewriter, constant, form, depth);
    if (again.value) return again;
    made.kind = again.kind;
  }
  if (!made.kind && open_axes(form, tensor->rank, axes) == 1 &&
      !has_product(form->layouts[axes[0]]) && is_linear(rewriter->trace, form->sizes[axes[0]]) &&
      !rewriter->trace->cache) {
    const Remade waves = remake_waves(rewriter, tensor, form->sizes[axes[0]], axes[0]);
    if (waves.value) return waves;
    made.kind = waves.kind;
  }
  const Remade cropped = crop(rewriter, constant, tensor, form, made.kind || constant->producer);
  return cropped.value ? cropped : made;
}

// Readers that need the same thing share it: a mask serves every layer.
static Remade remake(Rewriter *rewriter, const Value *constant, const Form *form, int depth) {
  Arena *arena = rewriter->trace->arena;
  int64_t key[2 * MAX_RANK + 1] = {constant->id};
  for (int axis = 0; axis < baked_fact(rewriter->trace, constant)->rank; axis++) {
    const Layout *layout = form->layouts[axis];
    key[2 * axis + 1] = form->sizes[axis].value;
    key[2 * axis + 2] = layout ? layout->parts.items[0].size.value : 0;
  }
  Remade *known = map_get_bytes(&rewriter->remade, key, sizeof key);
  if (known) return *known;
  const Remade made = remake_anew(rewriter, constant, form, depth);
  map_set_bytes(&rewriter->remade, arena_copy(arena, key, sizeof key), sizeof key,
                arena_copy(arena, &made, sizeof made));
  return made;
}

Remade remake_constant(Rewriter *rewriter, const Value *constant, const Form *form) {
  return remake(rewriter, constant, form, 0);
}
